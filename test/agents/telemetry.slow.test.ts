import { expect, test } from "vitest";
import { choose, connect } from "../support/clients/client.ts";
import { serve, until } from "../support/gateway.ts";
import { MODEL_KEY, realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { startModel } from "../support/servers/model.ts";
import { otlpReceiver } from "../support/servers/otlp.ts";

test.each([
  { agent: "claude", call: /^chat claude-/, tool: "execute_tool Bash" },
  { agent: "gemini", call: /^generate_content gemini-/, tool: /^execute_tool (execute|run_shell_command)$/ },
])("a turn of $agent in a checkout is traced, with none of its content", async ({ agent, call, tool }) => {
  const [receiver, model] = await Promise.all([otlpReceiver(), startModel()]);
  const { url, token } = await gitServer({ "AGENTS.md": "PRIVATE instructions" });
  const gateway = await serve(
    { sandbox: "auto", agents: { [agent]: realAgents(model)[agent] }, repositories: { app: { url, token } } },
    { env: receiver.env },
  );
  const client = await connect(gateway, { handlers: { requestPermission: choose("allow_once") } });
  const sessionId = await client.newSession({
    _meta: { "acp-gateway": { checkout: { repository: "app" } } },
  });
  model.answer(runCommand[agent]("touch PRIVATE"), { text: ["PRIVATE"] });
  await client.prompt(sessionId, "PRIVATE prompt");
  expect(model.requests[0]).toContain("PRIVATE instructions");

  const names = () => receiver.spans.map(({ name }) => name);
  await until(() => expect(names()).toContain(`invoke_agent ${agent}`));
  for (const name of ["wait_for_worker", "wait_for_person", call, tool])
    expect(names()).toContainEqual(expect.stringMatching(name));
  expect(new Set(receiver.spans.map(({ traceId }) => traceId)).size).toBe(1);
  const exported = Buffer.concat(receiver.requests.map(({ body }) => body)).toString();
  for (const secret of ["PRIVATE", MODEL_KEY, token]) expect(exported).not.toContain(secret);
});
