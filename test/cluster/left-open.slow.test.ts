import { expect, onTestFinished, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { neverAnswers } from "../support/clients/console.ts";
import { scratch, serve, until } from "../support/gateway.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";

test.skipIf(!hasPostgres)(
  "a request ends once in the audit, though its node wakes after its lease",
  async () => {
    const postgres = await startPostgres();
    onTestFinished(postgres.remove);
    const config = { database: await postgres.createDatabase(), timeouts: { lease: "3s" } };
    const folder = scratch();
    const [holder, other] = await Promise.all([0, 1].map(() => serve(config, { folder })));
    const read = async (path) => (await other.fetch(path)).json();
    const deciders = async () => (await read("/v2/audit?event=permission")).records.map(({ by }) => by);
    const client = await connect(holder, { handlers: neverAnswers });
    const id = await client.newSession();
    const ended = client.prompt(id, script(["permission"])).catch(() => {});
    await until(async () => expect(await deciders()).toEqual(["policy"]));

    holder.child.kill("SIGSTOP");
    await until(async () => expect(await deciders()).toEqual(["interruption", "policy"]));
    holder.child.kill("SIGCONT");
    await ended;
    // By its exit it has written all that it would.
    await holder.stop();
    expect(await deciders()).toEqual(["interruption", "policy"]);
    const { turns } = await read(`/v2/sessions/${id}/turns`);
    expect(turns[0].messages.filter(({ method }) => method === "_gateway/permission_decided")).toHaveLength(
      1,
    );
  },
);
