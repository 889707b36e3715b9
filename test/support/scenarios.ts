import { expect } from "vitest";
import { choose, counted, refusal, script } from "./clients/client.ts";
import { until } from "./gateway.ts";

/** What must hold on every transport. `enter(options)` gives a new client, by default the owner's. */
export const SCENARIOS = {
  async "a stream arrives whole and in order before its answer"(enter) {
    const client = await enter();
    expect(await client.prompt(await client.open(), script(["burst", 3000]))).toEqual({
      stopReason: "end_turn",
    });
    expect(client.said()).toBe(counted(3000));
  },

  async "a permission is asked, and the answer reaches the agent"(enter) {
    const answers = ["allow_once", "reject_once"];
    const client = await enter({ onPermission: (request) => choose(answers.shift())(request) });
    await client.prompt(await client.open(), script(["permission"], ["permission"]));
    expect(client.said()).toBe("allow_oncereject_once");
  },

  async "a cancel ends the turn and its open permission request"(enter) {
    const asked = [];
    const client = await enter({ onPermission: (request) => new Promise(() => asked.push(request)) });
    const sessionId = await client.open();
    const turn = client.prompt(sessionId, script(["permission"], ["waitForCancel"]));
    await until(() => expect(asked).toHaveLength(1));
    await client.cancel(sessionId);
    expect(await turn).toEqual({ stopReason: "cancelled" });
    expect(client.said()).toBe("cancelled");
  },

  async "a load replays the session, which then goes on"(enter) {
    const [first, second] = [await enter(), await enter()];
    const sessionId = await first.open();
    await first.prompt(sessionId, "one ");
    await second.load(sessionId);
    await second.prompt(sessionId, "two");
    expect([second.said("user_message_chunk"), second.said()]).toEqual(["one ", "one two"]);
  },

  async "a path outside the workspace is denied, and nobody is asked"(enter, gateway) {
    const theirs = `../${gateway.nameOf("stranger")}`;
    const client = await enter({ onPermission: choose("allow_once") });
    await expect(client.open({ cwd: theirs })).rejects.toMatchObject(refusal("path_denied"));
    const edit = { kind: "edit", locations: [{ path: `${theirs}/notes.txt` }] };
    await client.prompt(await client.open(), script(["permission", edit]));
    expect(client.said()).toBe("reject_once");
  },

  async "an agent's crash fails its turn with the cause, and the next prompt works"(enter) {
    const client = await enter();
    const sessionId = await client.open();
    await expect(
      client.prompt(sessionId, script(["say", "last "], ["exit", 7, "out of luck"])),
    ).rejects.toMatchObject({
      code: -32603,
      data: { code: "agent_exited", exitCode: 7, stderr: "out of luck" },
    });
    await client.prompt(sessionId, "again");
    expect(client.said()).toBe("last again");
  },

  async "another user's session does not exist"(enter) {
    const [owner, stranger] = [await enter(), await enter({ token: "stranger" })];
    const sessionId = await owner.open();
    await owner.prompt(sessionId, "private");
    await expect(stranger.load(sessionId)).rejects.toMatchObject(refusal("session_not_found"));
    await expect(stranger.prompt(sessionId, "x")).rejects.toMatchObject(refusal("session_not_found"));
    // The SDK takes "not found" for a deletion that is done.
    await stranger.call("session/delete", { sessionId }).catch(() => {});
    await owner.load(sessionId);
    expect(await stranger.call("session/list", {})).toEqual({ sessions: [] });
    expect(stranger.said()).toBe("");
  },
};
