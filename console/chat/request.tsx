import { useMutation } from "@tanstack/react-query";
import { ShieldQuestion } from "lucide-react";
import type { ReactNode } from "react";
import type { Permission } from "../../client/index.ts";
import { refresh } from "../api/queries.ts";
import { mergeToolCall } from "../api/recorded.ts";
import { request } from "../api/request.ts";
import type { Approval } from "../api/types.ts";
import { Data } from "../content/code.tsx";
import { ToolDetails } from "../content/tool.tsx";
import { Boundary } from "../parts/boundary.tsx";
import { Notice } from "../parts/notice.tsx";

/** A request for permission, with all that it would do. */
export function RequestCard({ permission, children }: { permission: Permission; children?: ReactNode }) {
  const { toolCall, options, respond } = permission;
  const answer = useMutation({
    mutationFn: async (optionId: string) => respond(optionId),
    onSettled: () => refresh("approvals"),
  });
  const title = toolCall.title || toolCall.name;
  return (
    <section className="card request" aria-label={`Permission: ${title}`}>
      <header>
        <ShieldQuestion className="warn" />
        <div className="grow">
          <h2>{title}</h2>
          <small className="clip">{children ?? "The agent waits for permission."}</small>
        </div>
        <span className="badge">{toolCall.kind}</span>
      </header>
      <Boundary fallback={<Data value={toolCall} />}>
        <ToolDetails call={toolCall} />
      </Boundary>
      <footer className="row wrap">
        {options.map(({ optionId, name, kind }, index) => (
          <button
            key={index}
            type="button"
            // The agent writes the name, so the look comes from what the option does.
            className={`button ${kind === "allow_once" ? "primary" : kind === "allow_always" ? "" : "danger"}`}
            title={String(kind).replace("_", " ")}
            disabled={answer.isPending}
            // The second half of a double click could land on the next request.
            onClick={({ detail: clicks }) => clicks < 2 && answer.mutate(optionId)}
          >
            {String(name)}
          </button>
        ))}
        <Notice error={answer.error} />
      </footer>
    </section>
  );
}

/** A request that was put to another client, or to none, is answered over REST. */
export function permissionOf({ id, toolCall, options }: Approval): Permission {
  const respond = (optionId?: string) =>
    request(`/v2/approvals/${encodeURIComponent(id)}`, { method: "POST", json: { optionId } });
  return { id, toolCall: mergeToolCall(toolCall), options, respond };
}
