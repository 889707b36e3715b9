import type { Run } from "../../client/runs.ts";

/** Such as `app · schedule nightly`. */
export function originOf({ repository, schedule, results }: Run): string {
  const facts = [
    repository,
    schedule && `schedule ${schedule}`,
    results.length > 1 && `${results.length} agents`,
  ];
  return facts.filter(Boolean).join(" · ");
}
