import { KeyRound } from "lucide-react";
import type { Me, Token } from "../../client/tokens.ts";
import { labelOf } from "../../client/users.ts";
import { isOidc, usePeople } from "../api/people.ts";
import { GATEWAY_URL } from "../api/request.ts";
import { useCreateToken, useRevokeToken, useTokens } from "../api/tokens.ts";
import { Code } from "../content/code.tsx";
import { Age } from "../parts/age.tsx";
import { Button } from "../parts/controls/button.tsx";
import { singleClick } from "../parts/controls/single-click.ts";
import { Empty } from "../parts/empty.tsx";
import { Notice } from "../parts/notice.tsx";
import { Page } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { UserName } from "../parts/user.tsx";

const LIFETIMES = { "7d": "7 days", "30d": "30 days", "90d": "90 days", "365d": "1 year" };
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

export function TokensPage({ me }: { me: Me }) {
  const { data: tokens, error, refetch } = useTokens();
  const creation = useCreateToken();
  const personOf = usePeople(me.admin && Boolean(tokens?.some(({ user }) => isOidc(user))));
  const made = creation.data;
  // An error such as "You have 100 tokens" may be over now.
  const { revoke, failures } = useRevokeToken(
    (id) => (creation.isError || id === made?.id) && creation.reset(),
  );
  const askToRevoke = (token: Token) => {
    const whose = token.user === me.name ? "" : ` of ${labelOf(personOf(token.user))}`;
    const effect = token.current ? "This signs you out here." : "Whatever uses it is cut off at once.";
    if (confirm(`Revoke "${token.name}"${whose}? ${effect}`)) revoke(token);
  };
  const unlisted = Object.entries(failures).filter(([id]) => !tokens?.some((token) => token.id === id));
  return (
    <Page title="Tokens" about="For editors, scripts and CI. A token acts as its owner.">
      {made ? (
        <NewToken {...made} onDone={creation.reset} />
      ) : (
        <TokenForm isBusy={creation.isPending} onSubmit={creation.create} />
      )}
      <Notice error={creation.error} />
      <div className="tokens">
        <Notice error={error} retry={refetch} />
        {unlisted.map(([id, failure]) => (
          <Notice key={id} error={`A token was not revoked, and is no longer in your list. ${failure}`} />
        ))}
        {tokens?.length === 0 && (
          <Empty icon={KeyRound} title="No tokens yet">
            Make one for each editor or job, so that you can revoke them one by one.
          </Empty>
        )}
        {tokens && tokens.length > 0 && (
          <Table
            rows={tokens}
            keyOf={({ id }) => id}
            lead="Name"
            columns={{
              Name: ({ id, name, kind, current }) => (
                <>
                  <bdi>{name}</bdi> {kind === "console" && <span className="badge">browser</span>}{" "}
                  {current && <span className="badge good">this sign-in</span>}
                  <Notice error={failures[id] && `Not revoked. ${failures[id]}`} />
                </>
              ),
              ...(me.admin && {
                User: ({ user }: Token) => <UserName of={user} />,
              }),
              Created: ({ createdAt }) => <Age of={createdAt} />,
              "Last used": ({ lastUsedAt }) => (lastUsedAt ? <Age of={lastUsedAt} /> : "never"),
              Expires: ({ expiresAt }) => (
                <time dateTime={expiresAt}>{dates.format(new Date(expiresAt))}</time>
              ),
              "": (token) => (
                <Button
                  className="danger"
                  aria-label={`Revoke ${token.name}`}
                  onClick={() => askToRevoke(token)}
                >
                  Revoke
                </Button>
              ),
            }}
          />
        )}
      </div>
    </Page>
  );
}

function TokenForm({ isBusy, onSubmit }: { isBusy: boolean; onSubmit(fields: object): void }) {
  return (
    <form
      className="card token-form"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(Object.fromEntries(new FormData(event.currentTarget)));
      }}
    >
      <label className="field">
        Name
        <input
          name="name"
          placeholder="What it is for, such as laptop"
          maxLength={100}
          dir="auto"
          autoComplete="off"
          required
        />
      </label>
      <label className="field">
        Expires in
        <select name="expiresIn" defaultValue="90d">
          {Object.entries(LIFETIMES).map(([value, words]) => (
            <option key={value} value={value}>
              {words}
            </option>
          ))}
        </select>
      </label>
      <button type="submit" className="button primary" disabled={isBusy} onClick={singleClick()}>
        Create token
      </button>
    </form>
  );
}

/** It is taller than the form that it replaces, and a browser keeps the list below it in place. */
function bringIntoSight(element: HTMLElement | null): void {
  element?.scrollIntoView({ block: "nearest" });
}

function NewToken({ name, token, onDone }: { name: string; token: string; onDone(): void }) {
  return (
    <section className="card stack new-token" aria-label="New token" ref={bringIntoSight}>
      <div role="status">
        <h2>
          <bdi>{name}</bdi> is ready
        </h2>
        <p className="muted">Copy it now. It is not shown again.</p>
      </div>
      <Code text={token} />
      <p className="muted">
        Put it in <code>ACP_GATEWAY_TOKEN</code>, and give your editor this agent:
      </p>
      <Code text={`acp-gateway connect --url ${GATEWAY_URL} --cwd /`} />
      <Button onClick={singleClick(onDone)}>Done</Button>
    </section>
  );
}
