import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkoutClient, withRepository } from "../support/checkouts.ts";
import { refusal } from "../support/clients/client.ts";
import { postRun } from "../support/clients/runs.ts";
import { scratch, until } from "../support/gateway.ts";
import { TOKENS } from "../support/users.ts";

test("a checkout's sensitive and denied paths hold from a session in the workspace around it", async () => {
  const policy = { sensitivePaths: ["a.txt"], rules: [{ path: "src/**", action: "deny" }] };
  const { gateway, client, open } = await withRepository({ policy });
  const { id, cwd } = await open();
  const around = await client.newSession();
  const statusOf = async (file) =>
    (await gateway.fetch(`/v2/sessions/${around}/files/.checkouts/${id}/${file}`)).status;
  expect([await statusOf("a.txt"), await statusOf(".gitignore")]).toEqual([403, 200]);
  const prompt = [{ type: "resource_link", name: "b", uri: `file://${cwd}/src/b.txt` }];
  await expect(client.call("session/prompt", { sessionId: around, prompt })).rejects.toMatchObject(
    refusal("policy_denied"),
  );
});

test("a load takes the cwd that opened a checkout, and adds no directory to it", async () => {
  const { client, open } = await withRepository();
  const setup = { cwd: "/on/the/laptop", mcpServers: [] };
  const { id: sessionId, cwd } = await open({}, setup);
  for (const method of ["session/load", "session/resume"]) {
    expect((await client.call(method, { sessionId, ...setup }))._meta["acp-gateway"].cwd).toBe(cwd);
    await expect(
      client.call(method, { sessionId, cwd: "/", mcpServers: [], additionalDirectories: ["/"] }),
    ).rejects.toMatchObject(refusal("invalid_params"));
  }
});

test.each(["a client", "a run"])("nothing changes the files while %s verifies them", async (asker) => {
  const verify = "touch began; until [ -e release ]; do sleep 0.05; done";
  const { gateway, client, open } = await withRepository({ app: { verify } });
  const session = await open();
  const sessionId = session.id;
  const verdict =
    asker === "a run"
      ? postRun(gateway, { sessionId, prompt: "x" }).then(({ results }) => results[0])
      : client.call("_gateway/verify", { sessionId });
  await until(() => expect(existsSync(join(session.cwd, "began"))).toBe(true));
  await expect(client.prompt(sessionId, "x")).rejects.toMatchObject(refusal("session_busy"));
  expect([await session.undo(), await session.push()]).toMatchObject(Array(2).fill({ code: "session_busy" }));
  writeFileSync(join(session.cwd, "release"), "");
  expect((await verdict).verify.exitCode).toBe(0);
  expect(await client.prompt(sessionId, "x")).toMatchObject({ stopReason: "end_turn" });
});

test("a verify that is asked for again, as after a lost socket, waits for the first to end", async () => {
  const [began, release] = ["began", "release"].map((name) => join(scratch(), name));
  const verify = `echo >> ${began}; until [ -e ${release} ]; do sleep 0.05; done; wc -l < ${began}`;
  const { client, open } = await withRepository({ app: { verify } });
  const { id: sessionId } = await open();
  const first = client.call("_gateway/verify", { sessionId });
  await until(() => expect(existsSync(began)).toBe(true));
  const second = client.call("_gateway/verify", { sessionId });
  await expect(client.prompt(sessionId, "x")).rejects.toMatchObject(refusal("session_busy"));
  writeFileSync(release, "");
  expect([await first, await second].map(({ verify }) => verify.output.trim())).toEqual(["1", "2"]);
});

test("a run in a checkout whose repository its user has lost is refused before its turn", async () => {
  const { gateway, repositories, open } = await withRepository();
  const session = await open();
  await gateway.reload({ repositories: { app: { ...repositories.app, users: ["another"] } } });
  expect(await postRun(gateway, { sessionId: session.id, prompt: "x" })).toMatchObject({
    code: "unknown_repository",
  });
  expect(await session.json("")).toMatchObject({ turns: 0 });
});

test("an admin reads a removed user's changes, and asking for a file audits no decision", async () => {
  const { gateway, repositories } = await withRepository({ auth: { tokens: TOKENS } });
  const { id, shell } = await (await checkoutClient(gateway, "owner")).open();
  await shell("touch made");
  await gateway.reload({ repositories, auth: { tokens: [TOKENS[0], TOKENS[2]] } });
  const read = async (path) => (await gateway.fetch(path, { token: "ops" })).json();
  expect((await read(`/v2/sessions/${id}/changes`)).files).toMatchObject([{ path: "made" }]);
  expect(await read(`/v2/sessions/${id}/files/made`)).toMatchObject({ code: "policy_denied" });
  expect((await read(`/v2/audit?sessionId=${id}`)).records).toEqual([]);
});
