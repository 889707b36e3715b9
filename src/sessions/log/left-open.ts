import type { Decision } from "../../../client/chat/snapshot.ts";
import { GATEWAY } from "../../../client/methods.ts";
import type { AuditRecord } from "../../audit.ts";
import { stringOf, textOf } from "../../rpc/message.ts";
import type { SessionContext } from "../context.ts";
import { noticeEntry } from "./entries.ts";
import type { LogWriter } from "./writer.ts";

const BY = "interruption";

/** Ends a question, a shell or a forward that the session's last writer has left open in the audit. */
export function closeLeftOpen(
  { opening, ...record }: AuditRecord,
  context: Pick<SessionContext, "audit">,
  writer: LogWriter,
): void {
  const { sessionId, rule, subject } = record;
  const ending = { ...record, at: Date.now(), by: BY, closing: opening };
  if (record.decision !== "ask") {
    const title = stringOf(subject.title).replace(/opened$/, "closed");
    context.audit({ ...ending, subject: { ...subject, title, action: "closed" } });
    return;
  }
  context.audit({ ...ending, decision: "cancelled" });
  const [toolCallId, title, kind] = [subject.toolCallId, subject.title, subject.kind].map(textOf);
  const decision: Decision = { toolCallId, title, kind, decision: "cancelled", by: BY, rule };
  writer.add(noticeEntry(GATEWAY.permissionDecided, { sessionId, ...decision }));
}
