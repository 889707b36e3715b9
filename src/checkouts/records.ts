import type { Pushed, Undone, Verified } from "../../client/checkouts.ts";
import type { CheckoutTable } from "../store/tables/checkouts.ts";
import type { AfterSetup } from "./candidate/setup.ts";
import type { Leftovers } from "./candidate/submodules.ts";
import type { Checkpoint } from "./undo/checkpoint.ts";

/** An undo that no redo has taken back. It took back the turns from `turn` to `turns`, which was then the last. */
export interface UndoStep {
  turn: number;
  turns: number;
  /** The checkout around the undo. They are dropped once another turn has begun, and there can be no redo. */
  before?: Checkpoint;
  after?: Checkpoint;
  /** Stored format 2 made it, which kept no record of a redo. */
  mayBeRedone?: true;
}

export interface Undos {
  /** The oldest first. */
  steps: UndoStep[];
  /** The latest redo, which is the answer to one that finds nothing left to redo. */
  redone?: { turn: number; turns: number };
}

export interface UndoResult extends Undone {
  redo?: true;
  /** The stack afterwards. Absent if there was nothing to do. */
  undos?: Undos;
}

/** A change of the files that has been decided on, and may be half done. */
export interface Restoring {
  /** Absent while `verify` runs: whatever is there when it ends. */
  from?: Checkpoint;
  to: Checkpoint;
  /** What `verify` was given. */
  laidOut?: Checkpoint;
  /** Present if it is an undo or a redo. */
  undo?: UndoResult;
}

/** A commit that the gateway has sent to a branch. Only the remote knows whether it arrived. */
export interface Sent {
  branch: string;
  commit: string;
  /** What the branch was at. */
  onto?: string;
  /** The commits to which it moves submodules. */
  links?: string[];
}

interface Values {
  [edge: `${"before" | "after"} ${number}`]: Checkpoint;
  "after setup": AfterSetup;
  leftovers: Leftovers;
  undos: Undos;
  /** The first turn that was undone when the last push was made. */
  "undone at push": number | null;
  restoring: Restoring | null;
  verified: Verified;
  pushed: Pushed & { tree: string };
  [sent: `sent ${string}`]: Sent;
  /** The last commit that is known to have arrived on a branch. */
  [branch: `arrived ${string}`]: string;
}

/** What one checkout remembers of its past. Every node reads it from the database. */
export class Records {
  constructor(
    private readonly table: CheckoutTable,
    private readonly sessionId: string,
  ) {}

  async get<Name extends keyof Values>(name: Name): Promise<Values[Name] | undefined> {
    const text = await this.table.checkpoint(this.sessionId, String(name));
    return text === undefined ? undefined : JSON.parse(text);
  }

  save<Name extends keyof Values>(name: Name, value: Values[Name]): Promise<void> {
    return this.table.saveCheckpoints(this.sessionId, [[String(name), JSON.stringify(value)]]);
  }

  /** An undo joins the stack in the same transaction, so it counts once however often it is cut. */
  endRestoring({ undo }: Restoring): Promise<void> {
    const stack = undo?.undos ? [["undos", JSON.stringify(undo.undos)] as const] : [];
    return this.table.saveCheckpoints(this.sessionId, [["restoring", "null"], ...stack]);
  }

  async sent(): Promise<Sent[]> {
    return (await this.table.checkpointsNamed(this.sessionId, "sent ")).map((text) => JSON.parse(text));
  }

  /** Undefined for a turn that runs. One whose last checkpoint failed ends where the next begins. */
  async endOf(turn: number): Promise<Checkpoint | undefined> {
    return (await this.get(`after ${turn}`)) ?? this.get(`before ${turn + 1}`);
  }
}
