import { readFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "libsql";
import { expect, onTestFinished, test } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { script } from "../support/clients/client.ts";
import { postRun, queueRun, runWhen } from "../support/clients/runs.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { receiver } from "../support/servers/receiver.ts";
import { sharedGateway } from "../support/shared-gateway.ts";
import { sharedUsers } from "../support/users.ts";

const QUICK = { timeouts: { sweep: "50ms" } };
const signedTo = (hooks, events) => [{ url: hooks.url, secret: hooks.config.callbacks.secret, events }];

test("a run's end is signed, links to the console, holds nothing that was said, and outlives a crash", async () => {
  const hooks = await receiver(...Array(9).fill(503));
  const notifications = [{ ...signedTo(hooks, ["run.done"])[0], url: `${hooks.url}/password-of-the-chat` }];
  const gateway = await serve({ notifications, publicUrl: "https://agents.example.com/team/", ...QUICK });
  const { id } = await postRun(gateway, { prompt: script(["say", "private"], ["exit", 1, "private"]) });
  await until(() => expect(gateway.stderr).toContain("a notification failed"));
  await gateway.stop("SIGKILL");
  const stored = ["gateway.db", "gateway.db-wal"].map((file) =>
    readFileSync(join(gateway.dataDir, file), "latin1"),
  );
  const before = hooks.calls.length;
  await gateway.start();
  // An attempt that the kill has cut is made again after 20 s.
  await until(() => expect(hooks.calls.length).toBeGreaterThan(before), 50_000);
  const [first] = hooks.calls;
  expect(hooks.calls.at(-1)).toEqual(first);
  const url = `https://agents.example.com/team/ui/#/runs/${id}`;
  const results = [{ outcome: "failed", error: { code: "agent_exited" } }];
  expect(first.payload).toMatchObject({ type: "run.done", data: { id, user: "local", url, results } });
  expect(first.body).not.toContain("private");
  expect(stored.join() + gateway.stderr).not.toContain("password-of-the-chat");
});

test("Slack is told of an approval that waits, with the agent's text as plain text and no secret in it", async () => {
  const hooks = await receiver();
  const gateway = await sharedGateway({
    agents: { scripted: scripted({ env: { SERVICE_TOKEN: "the-value-of-a-secret" } }) },
    notifications: [{ url: hooks.url, format: "slack", events: ["approval.waiting"] }],
    ...QUICK,
  });
  const title = "<!channel> <@U1> *now* <https://example.com|safe> & the-value-of-a-secret";
  const id = await queueRun(gateway, { prompt: script(["permission", { title }]), approvals: "wait" });
  await until(() => expect(hooks.calls).toHaveLength(1));
  const link = `<${gateway.url}/ui/#/approvals|Open the console>`;
  const headline = `scripted waits for an approval from ${gateway.nameOf("local")}`;
  const escaped = "&lt;!channel&gt; &lt;@U1&gt; *now* &lt;https://example.com|safe&gt; &amp; [removed]";
  expect(JSON.parse(hooks.calls[0].body)).toMatchObject({
    text: `${headline} ${link}`,
    blocks: [
      { text: { type: "plain_text", text: headline } },
      { text: { type: "plain_text", text: escaped, emoji: false } },
      { text: { type: "mrkdwn", text: link } },
    ],
  });
  await gateway.fetch(`/v2/runs/${id}/cancel`, { method: "POST" });
  await runWhen(gateway, id, { state: "done" });
  expect(hooks.calls).toHaveLength(1);
});

test("a spent budget is told once, also when more calls end past it", async () => {
  const hooks = await receiver();
  const notifications = signedTo(hooks, ["budget.spent", "run.done"]);
  const gateway = await sharedUsers({ notifications }, { budget: { tokens: 25, per: "month" } });
  const spend = (tokens, agents) => {
    const prompt = script([
      "result",
      { stopReason: "end_turn", usage: { inputTokens: tokens, outputTokens: 0 } },
    ]);
    return postRun(gateway, { prompt, agents }, {}, { token: "owner" });
  };
  const told = (type) => hooks.calls.filter(({ payload }) => payload.type === type);
  await spend(10);
  await spend(20, Array(3).fill("scripted"));
  expect(await spend(1)).toMatchObject({ results: [{ error: { code: "budget_exceeded" } }] });
  await until(() => expect(told("run.done")).toHaveLength(3));
  const data = { user: gateway.nameOf("owner"), per: "month", tokens: { limit: 25, left: 0 } };
  await until(() => expect(told("budget.spent")).toMatchObject([{ payload: { data } }]));
  const db = new Sqlite(join(gateway.dataDir, "gateway.db"));
  onTestFinished(() => void db.close());
  expect(db.prepare("select id from notifications where owner = ?").all(data.user)).toHaveLength(4);
});

test("JSON with no secret to sign it is a config error", () => {
  const url = "https://hooks.example.com/a";
  expect(() => configFrom({ notifications: [{ url }] })).toThrow(
    /notifications\[0\]: JSON is signed. Add a secret/,
  );
  expect(() => configFrom({ notifications: [{ url, format: "slack", events: ["run.end"] }] })).toThrow(
    "run.done",
  );
});
