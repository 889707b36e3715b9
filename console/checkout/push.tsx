import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import type { Checkout } from "../../client/checkouts.ts";
import type { Session } from "../../client/sessions.ts";
import { SLOW_MS, useRepositories } from "../api/checkouts.ts";
import { read, sessionPath } from "../api/request.ts";
import { Notice } from "../parts/notice.tsx";
import { Working } from "../parts/working.tsx";
import { PushedRemark } from "./remarks.tsx";

interface Fields {
  branch?: string;
  message?: string;
}

export type Pushing = ReturnType<typeof usePushing>;

/** The session's page keeps this, so that a look at another tab loses neither what was typed nor the answer. */
export function usePushing(sessionId: string) {
  const [isOpen, setOpen] = useState(false);
  const [typed, setTyped] = useState<Fields>({});
  const push = useMutation({
    mutationFn: ({ branch, message }: Fields) => {
      const json = { branch: branch?.trim() || undefined, message: message?.trim() || undefined };
      const options = { method: "POST", json, timeout: SLOW_MS } as const;
      return read<{ branch: string; commit: string }>(`${sessionPath(sessionId)}/push`, options);
    },
  });
  const type = (fields: Fields) => setTyped({ ...typed, ...fields });
  return { isOpen, toggle: () => setOpen(!isOpen), typed, type, push };
}

interface Props {
  session: Session;
  checkout: Checkout;
  pushing: Pushing;
}

export function Push({ session, checkout, pushing: { typed, type, push } }: Props) {
  const allowed = useRepositories()?.find(({ name }) => name === checkout.repository)?.pushBranches;
  const { branch = checkout.branch, message = session.title ?? "" } = typed;
  const { mutate, data, error, isPending } = push;
  return (
    <form
      className="card stack push"
      aria-label="Push"
      onSubmit={(event) => {
        event.preventDefault();
        mutate({ branch, message });
      }}
    >
      <p className="muted">
        This commits the whole task's changes and pushes them to {checkout.repository}, never by force.
      </p>
      <label className="field">
        Branch
        <input
          value={branch}
          onChange={({ target }) => type({ branch: target.value })}
          autoCapitalize="off"
          spellCheck={false}
        />
        {allowed && <small>It must match {allowed.join(" or ")}</small>}
      </label>
      <label className="field">
        Commit message
        <textarea dir="auto" value={message} onChange={({ target }) => type({ message: target.value })} />
      </label>
      <div className="row wrap">
        <button type="submit" className="button primary" disabled={isPending || session.state === "running"}>
          Push
        </button>
        {isPending && <Working>Pushing…</Working>}
        {data && <PushedRemark {...data} />}
      </div>
      <Notice error={error} />
    </form>
  );
}
