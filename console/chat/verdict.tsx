import type { PermissionOption } from "@agentclientprotocol/sdk";
import { ShieldCheck, ShieldX } from "lucide-react";
import type { AuditRecord } from "../../client/audit.ts";
import { useLabel } from "../api/people.ts";

/** How a permission request ended, as both a session's log and the audit tell it. */
type Outcome = Pick<AuditRecord, "decision" | "by" | "rule" | "answer">;

const REMEMBERED = "always, in this session";

export function Verdict({ outcome, title }: { outcome?: Outcome; title?: string }) {
  const decider = useLabel(outcome?.by);
  if (!outcome) return <p className="remark">This request no longer waits.</p>;
  return (
    <p className="remark" title={outcome.rule}>
      {outcome.decision === "allow" ? <ShieldCheck className="good" /> : <ShieldX className="bad" />}
      <span>
        {inWords(outcome, decider)}
        {title && (
          <>
            : <bdi>{title}</bdi>
          </>
        )}
      </span>
    </p>
  );
}

function inWords({ decision, by, rule, answer }: Outcome, decider: string): string {
  if (by === "interruption") return "Not answered before the gateway stopped";
  if (decision === "cancelled") return "Withdrawn";
  const verb = decision === "allow" ? "Allowed" : "Rejected";
  if (rule === REMEMBERED) return `${verb} by an earlier “always”`;
  if (by === "timeout") return `${verb}, as nobody answered in time`;
  if (by === "unattended") return `${verb}, as nobody could be asked`;
  return answer === "always" ? `${verb} for the rest of the session by ${decider}` : `${verb} by ${decider}`;
}

/** What to tell a user whose answer is not what decided the request. */
export function lostAnswer(
  user: string | undefined,
  { kind }: PermissionOption,
  outcome: Outcome,
  decider: string,
) {
  const wanted = String(kind).startsWith("allow") ? "allow" : "deny";
  const hasCounted = outcome.by === user && outcome.decision === wanted;
  return hasCounted ? undefined : `Your answer did not count. ${inWords(outcome, decider)}.`;
}
