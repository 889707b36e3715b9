import { Users, X } from "lucide-react";
import { type FormEvent, useState } from "react";
import type { Session } from "../../client/sessions.ts";
import { GATEWAY_URL } from "../api/request.ts";
import { EVERYONE, useChangeViewers, useViewers } from "../api/sharing.ts";
import { Code } from "../content/code.tsx";
import { IconButton } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Notice } from "../parts/notice.tsx";
import { UserLabel } from "../parts/user.tsx";
import { sessionLink } from "../shell/route.ts";

/** For a session's owner. The button says whether anyone can watch. */
export function Share({ session }: { session: Session }) {
  const [isOpen, setOpen] = useState(false);
  const isShared = Boolean(useViewers(session.id).data?.length);
  return (
    <>
      <IconButton
        icon={Users}
        label={isShared ? "Shared" : "Share"}
        className={isShared ? "lit" : ""}
        onClick={() => setOpen(true)}
      />
      {isOpen && (
        <Dialog title="Share this session" onClose={() => setOpen(false)}>
          <Viewers {...session} />
        </Dialog>
      )}
    </>
  );
}

function Viewers({ id, checkout }: Session) {
  const { data: viewers, error, refetch } = useViewers(id);
  const change = useChangeViewers(id);
  const [typed, setTyped] = useState("");
  const remove = (name: string) => change.mutate((users) => users.filter((each) => each !== name));
  const isForEveryone = viewers?.includes(EVERYONE) ?? false;

  function add(event: FormEvent) {
    event.preventDefault();
    const names = typed.split(",").flatMap((name) => name.trim() || []);
    change.mutate((users) => [...users, ...names], {
      onSuccess: () => setTyped((now) => (now === typed ? "" : now)),
    });
  }

  return (
    <>
      <p className="muted">
        A viewer can read the chat{checkout && " and the changes"}, with all that the agent's tools have
        printed, and go on in a copy of their own. They cannot write here.
      </p>
      <form className="row" onSubmit={add}>
        <input
          className="grow"
          aria-label="User"
          placeholder="A user's name or address"
          autoCapitalize="off"
          spellCheck={false}
          required
          data-autofocus
          value={typed}
          onChange={({ target }) => setTyped(target.value)}
        />
        <button type="submit" className="button primary" disabled={change.isPending}>
          Add
        </button>
      </form>
      <Notice error={change.error} />
      <Notice error={error} retry={refetch} />
      <ul className="viewers" aria-label="Viewers">
        {viewers
          ?.filter((name) => name !== EVERYONE)
          .map((name) => (
            <li key={name} className="row">
              <span className="grow">
                <UserLabel of={name} />
              </span>
              <IconButton
                icon={X}
                label={`Remove ${name}`}
                disabled={change.isPending}
                onClick={singleClick(() => remove(name))}
              />
            </li>
          ))}
      </ul>
      {checkout && (
        <label className="row">
          <input
            type="checkbox"
            checked={isForEveryone}
            disabled={!viewers || change.isPending}
            onChange={() =>
              isForEveryone ? remove(EVERYONE) : change.mutate((users) => [...users, EVERYONE])
            }
          />
          Everyone who may use {checkout.repository}
        </label>
      )}
      <div className="field">
        <small>Viewers find it under Sessions, or at this address.</small>
        <Code text={`${GATEWAY_URL}/ui/${sessionLink(id)}`} />
      </div>
    </>
  );
}
