import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { OPTIONS, openGate, refusal, running, touching } from "../support/gate.ts";

const only = (...kinds) => OPTIONS.filter(({ kind }) => kinds.includes(kind));

describe("what the agent is told", () => {
  test("a denial picks reject_once, else another rejection, else cancelled", async () => {
    const { permit } = openGate({ default: "deny" });
    expect(await permit(running("ls"))).toBe("reject_once");
    expect(await permit(running("ls"), only("allow_once", "reject_always"))).toBe("reject_always");
    expect(await permit(running("ls"), only("allow_once", "allow_always"))).toBe("cancelled");
  });

  test("an allowance is only ever for once", async () => {
    const { permit, recorded } = openGate({ default: "allow" });
    expect(await permit(running("ls"))).toBe("allow_once");
    expect(await permit(running("ls"), only("allow_always", "reject_once"))).toBe("reject_once");
    expect(recorded.at(-1)).toMatchObject({ decision: "deny", rule: "no option to allow once" });
  });

  test.each([
    "not-offered",
    undefined,
    null,
    {},
    { outcome: { outcome: "selected" } },
    { outcome: "selected" },
  ])("the answer %j is a rejection", async (answer) => {
    const { permit, person } = openGate();
    person.answer = answer;
    expect(await permit(running("ls"))).toBe("reject_once");
  });

  test("a cancel stays a cancel, and an answer keeps its _meta", async () => {
    const { permit, person, request } = openGate();
    person.answer = { outcome: { outcome: "cancelled" } };
    expect(await permit(running("ls"))).toBe("cancelled");
    person.answer = { outcome: { outcome: "selected", optionId: "reject_once" }, _meta: { why: "no" } };
    const params = { toolCall: running("ls"), options: OPTIONS };
    expect(await request("session/request_permission", params)).toEqual(person.answer);
  });

  test("a link made while the person thinks turns their approval into a denial", async () => {
    const { permit, person, root, workspace, audited } = openGate();
    person.answer = "allow_once";
    person.whileThinking = () => symlinkSync(root, join(workspace, "out"));
    expect(await permit(touching("edit", "out/x"))).toBe("reject_once");
    expect(audited.map(({ decision, by }) => `${decision} ${by}`)).toEqual([
      "ask policy",
      "allow owner",
      "deny policy",
    ]);
  });
});

describe("always", () => {
  test("holds for that exact command, in that session, across turns and restarts", async () => {
    const { permit, decide, person, session, newSession, remembered } = openGate();
    person.answer = "allow_always";
    expect(await permit(running("make all"))).toBe("allow_once");
    person.answer = "reject_once";
    session.endTurn();
    expect(await decide(running("make all"))).toBe("allow");
    expect(await decide(running("make clean"))).toBe("ask");
    expect(await permit(running("make all"), OPTIONS, newSession())).toBe("reject_once");
    expect(await permit(running("make all"), OPTIONS, newSession(remembered))).toBe("allow_once");
  });

  test("holds for a kind, below denials, and not in a hidden turn", async () => {
    const { permit, decide, person, reload } = openGate();
    person.answer = "allow_always";
    await permit(touching("edit", "a"));
    expect(await decide(touching("edit", "b"))).toBe("allow");
    expect(await decide(touching("edit", ".env"))).toBe("deny");
    expect(await decide({ kind: "edit" })).toBe("ask");
    expect(await decide(touching("delete", "b"))).toBe("ask");
    reload({ rules: [{ path: "b", action: "deny" }] });
    expect(await decide(touching("edit", "b"))).toBe("deny");
    person.hidden = true;
    expect(await decide(touching("edit", "a"))).toBe("ask");
  });

  test("for one tool of no known kind does not cover another", async () => {
    const { permit, decide, person } = openGate();
    person.answer = "allow_always";
    await permit({ title: "list_issues" });
    expect(await decide({ title: "list_issues" })).toBe("allow");
    expect(await decide({ title: "delete_repository" })).toBe("ask");
  });

  test("also holds for a rejection", async () => {
    const { permit, decide, person } = openGate();
    person.answer = "reject_always";
    expect(await permit({ kind: "fetch" })).toBe("reject_once");
    expect(await decide({ kind: "fetch" })).toBe("deny");
  });
});

describe("a sparse request", () => {
  test("is decided and shown with what its tool call said earlier", async () => {
    const { session, decide, asked } = openGate();
    const diff = { type: "diff", path: "a", newText: "new" };
    session.observe({
      sessionUpdate: "tool_call",
      toolCallId: "t",
      kind: "edit",
      title: "Edit",
      content: [diff],
    });
    expect(await decide({ kind: null, locations: [] })).toBe("ask");
    expect(asked[0].toolCall).toMatchObject({ kind: "edit", title: "Edit", content: [diff] });
    session.observe({ sessionUpdate: "tool_call_update", toolCallId: "t", locations: [{ path: ".env" }] });
    expect(await decide({ locations: [] })).toBe("deny");
    session.endTurn();
    expect(await decide({ locations: [] })).toBe("ask");
  });
});

describe("the client's files and terminal", () => {
  test("a write that nothing covers is asked, and reaches the client only if approved", async () => {
    const { request, person, asked, forwarded, audited } = openGate();
    const write = { sessionId: "s", path: "a", content: "private text" };
    await expect(request("fs/write_text_file", write)).rejects.toEqual(refusal("policy_denied"));
    expect(forwarded).toEqual([]);
    expect(asked[0]).toMatchObject({ sessionId: "s", toolCall: { content: [{ newText: "private text" }] } });
    person.answer = "allow_once";
    await request("fs/write_text_file", write);
    expect(forwarded).toEqual([write]);
    expect(JSON.stringify(audited)).not.toContain("private text");
  });

  test("an approved edit covers that file, for that turn", async () => {
    const { request, permit, person, session, workspace } = openGate();
    const write = (path) => request("fs/write_text_file", { path, content: "" });
    person.answer = "allow_once";
    await permit(touching("edit", "a"));
    await permit(touching("read", "b"));
    person.answer = "reject_once";
    await write(join(workspace, "a"));
    await expect(write("b")).rejects.toEqual(refusal("policy_denied"));
    session.endTurn();
    await expect(write("a")).rejects.toEqual(refusal("policy_denied"));
  });

  test("an approved command covers its terminal, however it is passed, but not with other variables", async () => {
    const { request, permit, person, audited } = openGate();
    const terminal = (params) => request("terminal/create", params);
    person.answer = "allow_once";
    await permit(running('git commit -m "a b"'));
    person.answer = "reject_once";
    const listed = { command: "git", args: ["commit", "-m", "a b"] };
    await terminal(listed);
    await terminal({ command: 'git commit -m "a b"' });
    await terminal({ command: "bash", args: ["-c", 'git commit -m "a b"'] });
    await expect(terminal({ command: "git", args: ["push"] })).rejects.toEqual(refusal("policy_denied"));
    await expect(terminal({ ...listed, cwd: ".." })).rejects.toEqual(refusal("path_denied"));
    const env = [{ name: "GIT_EDITOR", value: "private value" }];
    await expect(terminal({ ...listed, env })).rejects.toEqual(refusal("policy_denied"));
    expect(JSON.stringify(audited)).not.toContain("private value");
  });

  test("reads obey paths and rules, and other requests pass untouched", async () => {
    const { request, forwarded, asked } = openGate({
      rules: [{ kind: "read", path: "hr/**", action: "deny" }],
    });
    await expect(request("fs/read_text_file", { path: ".env" })).rejects.toEqual(refusal("path_denied"));
    await expect(request("fs/read_text_file", { path: "hr/a" })).rejects.toEqual(refusal("policy_denied"));
    await expect(request("fs/read_text_file", { path: [".env"] })).rejects.toEqual(refusal("invalid_params"));
    await expect(request("fs/remove", { path: "../a" })).rejects.toEqual(refusal("path_denied"));
    await request("fs/read_text_file", { path: "a" });
    await request("_vendor/thing", { path: "../a" });
    expect(forwarded).toEqual([{ path: "a" }, { path: "../a" }]);
    expect(asked).toEqual([]);
  });
});

test("the audit tells always from once", async () => {
  const { permit, person, audited } = openGate();
  const answers = [
    ["allow_once", running("a")],
    ["allow_always", running("b")],
    ["reject_once", running("c")],
    ["reject_always", running("d")],
    // An edit of no known file cannot be remembered.
    ["allow_always", { kind: "edit" }],
    [undefined, running("e")],
  ];
  for (const [answer, call] of answers) {
    person.answer = answer;
    await permit(call);
  }
  const ends = audited.filter(({ decision }) => decision !== "ask");
  expect(ends.map(({ answer }) => answer)).toEqual(["once", "always", "once", "always", "once", undefined]);
});

describe("a request whose options are the answers to a question", () => {
  const colours = ["red", "green", "blue"].map((optionId) => ({ optionId, kind: "allow_once" }));
  const options = [...colours, ...only("allow_always", "reject_once")];
  const question = { kind: "other", title: "Which colour?" };

  test.each([{ default: "allow" }, { rules: [{ kind: "other", action: "allow" }] }, {}])(
    "goes to a person under %j, also after an always",
    async (policy) => {
      const { permit, decide, person, asked } = openGate(policy);
      person.answer = "allow_always";
      await permit(question);
      expect(await decide(question)).toBe("allow");
      person.answer = "green";
      expect(await permit(question, options)).toBe("green");
      expect(asked.at(-1).options).toEqual([...colours, ...only("reject_once")]);
    },
  );

  test("is still denied by the policy", async () => {
    expect(await openGate({ default: "deny" }).decide(question, options)).toBe("deny");
  });

  test("is no question once its hidden options are gone", async () => {
    const { permit, asked } = openGate({ default: "allow" }, { hiddenOptions: ["red", "green"] });
    expect(await permit(question, options)).toBe("blue");
    expect(asked).toEqual([]);
  });
});
