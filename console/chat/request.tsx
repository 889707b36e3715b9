import type { PermissionOption } from "@agentclientprotocol/sdk";
import { useMutation } from "@tanstack/react-query";
import { Globe, ShieldQuestion } from "lucide-react";
import { type ReactNode, useEffect, useState } from "react";
import { mergeToolCall } from "../../client/chat/tool-call.ts";
import type { Permission } from "../../client/index.ts";
import type { Approval } from "../../client/sessions.ts";
import { refresh } from "../api/queries.ts";
import { failedWith, request } from "../api/request.ts";
import { Data } from "../content/code.tsx";
import { ToolDetails } from "../content/tool.tsx";
import { Boundary } from "../parts/boundary.tsx";
import { Button } from "../parts/controls/button.tsx";
import { Notice } from "../parts/notice.tsx";
import { HostDetails, hostOf } from "./host-request.tsx";

/** A click this soon after a card has appeared or moved was aimed at what was there before. */
const STEADY_MS = 500;

interface Props {
  permission: Permission;
  /** Changes whenever the card may have moved. */
  place: unknown;
  onAnswer(option: PermissionOption): void;
  /** Present once the request no longer waits. It takes the buttons' place. */
  ending?: ReactNode;
  /** Whose request it is. */
  children?: ReactNode;
}

/** A request for permission, with all that it would do. */
export function RequestCard({ permission, place, onAnswer, ending, children }: Props) {
  const { toolCall, options, respond } = permission;
  const answer = useMutation({
    mutationFn: async (option: PermissionOption) => {
      onAnswer(option);
      await respond(option.optionId);
    },
    onSettled: () => refresh("approvals"),
  });
  const isReady = useSteady(place) && !answer.isPending;
  const host = hostOf(toolCall);
  const title = toolCall.title || toolCall.name;
  return (
    <section className={`card request ${ending ? "ended" : ""}`} aria-label={`Permission: ${title}`}>
      <header>
        {host ? <Globe /> : <ShieldQuestion />}
        <div className="grow">
          <h2 dir="auto">{title}</h2>
          {children ?? <small>The agent asks for permission.</small>}
        </div>
        <span className="badge">{host ? "network" : toolCall.kind}</span>
      </header>
      <Boundary fallback={<Data value={toolCall} />}>
        {host ? <HostDetails host={host} /> : <ToolDetails call={toolCall} isRequest />}
      </Boundary>
      <footer className="row wrap">
        {options.map((option, index) => (
          <Button
            key={index}
            // The agent writes the name, so the look comes from what the option does.
            className={LOOKS.get(option.kind) ?? "danger"}
            title={String(option.kind).replace("_", " ").replace("always", "for the rest of the session")}
            disabled={Boolean(ending)}
            aria-disabled={!isReady}
            onClick={() => isReady && answer.mutate(option)}
          >
            {String(option.name)}
          </Button>
        ))}
        {ending && <div className="ending">{ending}</div>}
      </footer>
      {/* A request that is gone has an ending, which says more. */}
      {!failedWith(answer.error, 404) && <Notice error={answer.error} />}
    </section>
  );
}

const LOOKS = new Map([
  ["allow_once", "primary"],
  ["allow_always", ""],
]);

/** A request that was put to another client, or to none, is answered over REST. */
export function permissionOf({ id, toolCall, options }: Approval): Permission {
  const respond = (optionId?: string) =>
    request(`/v2/approvals/${encodeURIComponent(id)}`, { method: "POST", json: { optionId } });
  return { id, toolCall: mergeToolCall(toolCall), options: options as PermissionOption[], respond };
}

function useSteady(place: unknown): boolean {
  const [steadyAt, setSteadyAt] = useState<unknown>();
  useEffect(() => {
    const timer = setTimeout(() => setSteadyAt(place), STEADY_MS);
    return () => clearTimeout(timer);
  }, [place]);
  return steadyAt === place;
}
