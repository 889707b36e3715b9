import type { PullRequestLink } from "../../client/checkouts.ts";
import type { Session } from "../sessions/session.ts";
import type { PullRequestContext } from "./context.ts";
import type { Proposal, ProposeOptions } from "./propose.ts";

export class PullRequests {
  constructor(private readonly context: PullRequestContext) {}

  /** Pushes a session's checkout, and opens its pull request or updates it. */
  async propose(session: Session, proposal: Proposal, options?: ProposeOptions): Promise<PullRequestLink> {
    // That module loads a Markdown parser, which a gateway with no forge never needs.
    return (await import("./propose.ts")).propose(this.context, session, proposal, options);
  }
}
