import { isInside, realPath } from "../files/real-path.ts";
import { workspaceOf } from "./folder-name.ts";

/** A user's hold on a folder. */
export interface Claim {
  name: string;
  workspace: string;
  /** As the config wrote it. */
  setting: string;
  real: string;
}

export function claimWorkspace(name: string, setting: string): Claim {
  const workspace = workspaceOf(name, setting);
  return { name, workspace, setting, real: realPath(workspace) ?? workspace };
}

/** A config that gives two users the very same folder says that they share it. Any other overlap is a slip. */
export function findOverlap(claim: Claim, others: readonly Claim[]): Claim | undefined {
  return others.find((other) => {
    const isShared =
      other.name === claim.name || (other.setting === claim.setting && other.workspace === claim.workspace);
    return !isShared && (isInside(other.real, claim.real) || isInside(claim.real, other.real));
  });
}
