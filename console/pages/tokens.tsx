import { KeyRound } from "lucide-react";
import type { Me, Token } from "../../client/tokens.ts";
import { labelOf } from "../../client/users.ts";
import { isOidc, usePeople } from "../api/people.ts";
import { GATEWAY_URL } from "../api/request.ts";
import { useCreateToken, useRevokeToken, useTokens } from "../api/tokens.ts";
import { Code } from "../content/code.tsx";
import { Age } from "../parts/age.tsx";
import { Button } from "../parts/controls/button.tsx";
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
  const revocation = useRevokeToken();
  const personOf = usePeople(me.admin && Boolean(tokens?.some(({ user }) => isOidc(user))));
  const made = creation.data;
  const revoke = ({ id, name, user }: Token) => {
    const whose = user === me.name ? "" : ` of ${labelOf(personOf(user))}`;
    if (!confirm(`Revoke "${name}"${whose}? Whatever uses it is cut off at once.`)) return;
    revocation.mutate(id, { onSuccess: () => id === made?.id && creation.reset() });
  };
  return (
    <Page title="Tokens" about="For editors, scripts and CI. A token acts as its owner.">
      {made ? (
        <NewToken {...made} onDone={creation.reset} />
      ) : (
        <TokenForm isBusy={creation.isPending} onSubmit={creation.mutate} />
      )}
      <Notice error={creation.error ?? revocation.error} />
      <div className="tokens">
        <Notice error={error} retry={refetch} />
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
              Name: ({ name, kind }) => (
                <>
                  <bdi>{name}</bdi> {kind === "console" && <span className="badge">browser</span>}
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
                <Button className="danger" aria-label={`Revoke ${token.name}`} onClick={() => revoke(token)}>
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
      <button type="submit" className="button primary" disabled={isBusy}>
        Create token
      </button>
    </form>
  );
}

function NewToken({ name, token, onDone }: { name: string; token: string; onDone(): void }) {
  return (
    <section className="card stack new-token" aria-label="New token">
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
      <Button onClick={onDone}>Done</Button>
    </section>
  );
}
