import type { AuditRecord } from "../../client/audit.ts";
import { textOf } from "../../client/wire.ts";
import { Data } from "../content/code.tsx";
import { Fold } from "../parts/controls/fold.tsx";
import { plural } from "../parts/plural.ts";
import { linkTo } from "../shell/route.ts";

/** What a record is about, in a line that unfolds to all of it. */
export function Subject({ event, rule, subject, user, by, sessionId }: AuditRecord) {
  const name = nameOf(event, subject);
  // The agent writes the title, which need not show the command that a search has found.
  const command = textOf(subject.command);
  const summary = (
    <span className="grow">
      {event === "session" ? <AdminAction {...subject} /> : <bdi>{name}</bdi>}
      {command && !name.includes(command) && <small className="clip">{command}</small>}
      <small>{[event, rule].filter(Boolean).join(" · ")}</small>
    </span>
  );
  return (
    <Fold summary={summary}>
      <Data value={{ user, by, sessionId, ...subject }} />
      {sessionId && <a href={linkTo("audit", { session: sessionId })}>All records of this session</a>}
    </Fold>
  );
}

function nameOf(event: AuditRecord["event"], subject: AuditRecord["subject"]): string {
  const { title, repository, branch, number, action, users } = subject;
  if (title !== undefined) return String(title);
  if (event === "push") return `A push to ${branch} of ${repository}`;
  if (event === "pull_request") return `Pull request #${number}: ${action}`;
  if (event === "copy") return "A copy of the session";
  if (event === "share" && Array.isArray(users))
    return `Shared with ${users.includes("*") ? "all who may use its repository" : plural(users.length, "user")}`;
  return Object.values(subject).find((value) => typeof value === "string") ?? event;
}

function AdminAction({ action, title, run }: AuditRecord["subject"]) {
  const untitled = run ? "a run" : "a session";
  return (
    <span>
      {action === "delete" ? "Deleted" : "Stopped"}{" "}
      {title ? (
        <>
          “<bdi>{String(title)}</bdi>”
        </>
      ) : (
        untitled
      )}
    </span>
  );
}
