import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { echoServerIn, inShell, openForward, openShell } from "../support/clients/channels.ts";
import { connect } from "../support/clients/client.ts";
import { scratch, serve } from "../support/gateway.ts";
import { hasPostgres, startPostgres } from "../support/servers/postgres.ts";

test.skipIf(!hasPostgres)(
  "a shell and a forward reach the node that holds the session, and say when it moves or goes",
  async () => {
    const postgres = await startPostgres();
    onTestFinished(postgres.remove);
    const config = {
      database: await postgres.createDatabase(),
      auth: { tokens: [{ name: "ada", token: "ada" }] },
    };
    const folder = scratch();
    const nodes = await Promise.all([0, 1].map(() => serve(config, { folder })));
    const [first, second] = nodes.map((node) => Object.assign(node, { token: "ada" }));
    const client = await connect(first);
    const id = await client.newSession();

    // The server would end with its environment, if the second node took the session.
    const server = await echoServerIn(first, id);
    const forward = await openForward(second, id, server.port);
    expect(await text(forward.dial().end("hello "))).toBe("hello bye");
    expect(await inShell(second, id, "echo relayed; exit 2")).toMatchObject({
      stdout: "relayed",
      exitCode: 2,
    });

    const personal = await (await first.fetch("/v2/tokens", { json: { name: "laptop" } })).json();
    const revoked = await openShell({ url: second.url, token: personal.token }, id);
    await first.fetch(`/v2/tokens/${personal.id}`, { method: "DELETE" });
    expect((await revoked.child).stderr).toContain("Your token was revoked");

    const elsewhere = await connect(second);
    await elsewhere.load(id);
    expect((await elsewhere.prompt(id, "[]")).stopReason).toBe("end_turn");
    expect((await server.shell.child).stderr).toContain("Another node has taken this session");
    await forward.said(/Forwarding.*has moved.*Forwarding/s);

    const relayed = await openShell(first, id);
    await second.stop("SIGKILL");
    expect((await relayed.child).stderr).toContain("The node that holds this session does not answer");
  },
);
