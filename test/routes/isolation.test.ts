import { randomUUID } from "node:crypto";
import { AGENT_METHODS } from "@agentclientprotocol/sdk";
import { expect, test } from "vitest";
import { connect, refusal, report, script } from "../support/clients/client.ts";
import { scripted, until } from "../support/gateway.ts";
import { sharedUsers } from "../support/users.ts";

const IN_A_SESSION = [
  ...Object.values(AGENT_METHODS).filter((method) => method.startsWith("session/")),
  "session/fork",
  "session/set_model",
  "_scripted/echo",
].filter((method) => !["session/new", "session/list"].includes(method));

const paramsFor = (sessionId) => ({
  ...{ sessionId, cwd: "/", mcpServers: [], prompt: [{ type: "text", text: "intrusion" }] },
  ...{ modeId: "plan", modelId: "large", configId: "effort", value: "high" },
});

/** The owner's turn waits on a permission request until `answer` is called. */
async function ownerWaiting() {
  const gateway = await sharedUsers({ agents: { scripted: scripted({ pool: { sessionsPerProcess: 8 } }) } });
  const waiting = [];
  const requestPermission = () => new Promise((resolve) => waiting.push(resolve));
  const answer = (optionId) => waiting[0]({ outcome: { outcome: "selected", optionId } });
  const owner = await connect(gateway, { token: "owner", id: "chosen", handlers: { requestPermission } });
  const sessionId = await owner.newSession();
  const turn = owner.prompt(sessionId, script(["say", "private:"], ["permission"]));
  await until(() => expect(waiting).toHaveLength(1));
  return { gateway, owner, sessionId, turn, answer };
}

test.each(["stranger", "ops"])(
  "to %s, another user's session is one that does not exist, by every method",
  async (token) => {
    const { gateway, owner, sessionId, turn, answer } = await ownerWaiting();
    const other = await connect(gateway, { token });
    const failure = (method, id) =>
      other.call(method, paramsFor(id)).catch(({ code, message, data }) => ({ code, message, data }));

    expect(IN_A_SESSION).toEqual(
      expect.arrayContaining(["session/prompt", "session/load", "session/delete"]),
    );
    for (const method of IN_A_SESSION) {
      const failed = await failure(method, sessionId);
      if (method === "session/delete") expect(failed).toEqual({});
      else expect(failed, method).toMatchObject(refusal("session_not_found"));
      expect(failed, method).toEqual(await failure(method, randomUUID()));
      await other.acp.extNotification(method, paramsFor(sessionId));
    }
    const dropped = () => gateway.logs.filter(({ msg }) => msg === "a notification was not passed on");
    await until(() => expect(dropped()).toHaveLength(IN_A_SESSION.length));
    expect(await other.call("session/list")).toEqual({ sessions: [] });
    const cwd = gateway.workspaceOf("owner");
    expect(await other.call("session/list", { cwd })).toEqual({ sessions: [] });
    await expect(other.newSession({ cwd })).rejects.toMatchObject(refusal("path_denied"));

    answer("reject_once");
    expect(await turn).toMatchObject({ stopReason: "end_turn", text: "private:reject_once" });
    const ownersAgent = await report(owner, sessionId);
    expect(ownersAgent).toMatchObject({ mode: "ask", model: "small", effort: "low" });
    expect(JSON.stringify(ownersAgent)).not.toContain("intrusion");
    expect((await report(other, await other.newSession())).pid).not.toBe(ownersAgent.pid);
    expect(JSON.stringify(other.inbound)).not.toContain("private:");
  },
);

test("knowing a connection's id lets no other user answer on it, read it or close it", async () => {
  const { gateway, owner, sessionId, turn, answer } = await ownerWaiting();
  const { id } = owner.inbound.find(({ method }) => method === "session/request_permission");
  const result = { outcome: { outcome: "selected", optionId: "allow_once" } };
  const asStranger = (path, init) =>
    gateway.fetch(path, {
      token: "stranger",
      ...init,
      headers: { "x-acp-connection-id": "chosen", ...init.headers },
    });

  for (const path of ["/v2/rpc", "/v1/rpc", "/v1/acp/chosen"]) {
    await asStranger(path, { json: { jsonrpc: "2.0", id, result } });
    const listed = await asStranger(path, { json: { jsonrpc: "2.0", id: 1, method: "session/list" } });
    expect((await listed.json()).error).toMatchObject(refusal("connection_not_found"));
    expect((await asStranger(path, { method: "DELETE" })).status).toBe(204);
  }
  const twin = await connect(gateway, { token: "stranger", id: "chosen" });
  await asStranger("/v2/rpc", { json: { jsonrpc: "2.0", id, result } });

  answer("reject_once");
  expect((await turn).text).toBe("private:reject_once");
  await twin.prompt(await twin.newSession(), "own");
  expect(JSON.stringify(twin.inbound)).not.toContain(sessionId);
});
