import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { SLOW_MS } from "../api/checkouts.ts";
import { refresh } from "../api/queries.ts";
import { refusedWith, request, sessionPath } from "../api/request.ts";
import { useKeptText } from "../chat/use-draft.ts";

/** The two routes that push. */
export type PushRoute = "push" | "pull-request";

/** What has been typed. A field that is absent has its default. */
export interface PushFields {
  branch?: string;
  message?: string;
  title?: string;
  body?: string;
  draft?: boolean;
  /** The review in which the user agreed to do without the left-out work. A later one asks again. */
  leavesOutOf?: string;
}

export type Pushing = ReturnType<typeof usePushing>;

/** The session's page keeps this, so that a look at another tab does not lose the answer. */
export function usePushing(sessionId: string) {
  const [form, setForm] = useState<PushRoute>();
  const [kept, keep] = useKeptText(`push ${sessionId}`);
  const typed: PushFields = JSON.parse(kept || "{}");
  // Another branch may get other files, so the page then shows those.
  const [reviewedBranch, setReviewedBranch] = useState<string>();
  const post = (route: string, json?: object) =>
    request(`${sessionPath(sessionId)}/${route}`, { method: "POST", json, timeout: SLOW_MS });
  const push = useMutation({
    mutationFn: ({ route, ...json }: PushFields & { route: PushRoute; tree: string; leaveOut: boolean }) =>
      post(route, json),
    onSuccess: () => {
      setForm(undefined);
      // Sent again, these would overwrite what people have since written on the forge.
      keep("");
    },
    onSettled: (_pushed, error, { branch }) => {
      setReviewedBranch(refusedWith(error, "changes_moved") ? branch : undefined);
      return refresh("files", "sessions");
    },
  });
  const cancel = useMutation({
    mutationFn: () => post("cancel"),
    onSuccess: () => refusedWith(push.error, "session_busy") && push.reset(),
  });
  const type = (fields: PushFields) => keep(JSON.stringify({ ...typed, ...fields }));
  const show = (route?: PushRoute) => {
    if (push.isPending) return;
    push.reset();
    setForm(route);
  };
  return { form, show, typed, type, push, cancel, reviewedBranch };
}
