import { SandboxAgent } from "sandbox-agent";
import { expect, test } from "vitest";
import { until } from "../support/gateway.ts";
import { serveUsers } from "../support/users.ts";

test("the sandbox-agent SDK connects, prompts, sees events, answers a permission and disposes", async () => {
  const gateway = await serveUsers();
  const sdk = await SandboxAgent.connect({ baseUrl: gateway.url, token: "owner" });
  const session = await sdk.createSession({ agent: "mock", cwd: "/" });
  const said = [];
  session.onEvent(({ payload }) => said.push(payload.params?.update?.content?.text ?? ""));
  session.onPermissionRequest(({ id }) => void session.respondPermission(id, "once"));

  expect(await session.prompt([{ type: "text", text: "trigger-permission" }])).toEqual({
    stopReason: "end_turn",
  });
  await until(() => expect(said.join("")).toBe("Permission allowed."));
  const { items } = await sdk.getEvents({ sessionId: session.id });
  expect(items.map(({ payload }) => payload.method)).toContain("session/request_permission");
  await sdk.dispose();
  expect(await (await gateway.fetch("/metrics", { token: "ops" })).text()).toContain(
    "acp_gateway_connections 0",
  );
});
