// An agent that does what its prompt says, faults included. It speaks raw JSON-RPC, so it can break any rule.
//
// A prompt whose last block is a JSON array is a script: a list of [step, ...arguments], see STEPS.
// Any other prompt is echoed. Its environment sets how it starts and what it can do:
//   FAULT=exit-at-start|silent|exit-at-new|exit-at-load|refuse-load|sign-in-at-load|late-replay|needs-sign-in|early-updates|ignore-stop
//   RESTORE=load|resume  it keeps its sessions in STATE_DIR, and can restore them that way
//   INITIALIZE=json      fields that replace those of its answer to initialize
//   LOGIN=file           it is signed in only if this file existed when it started
//   DELETES=file         it can delete sessions, and adds the id of each to this file
//   HOLD_LOAD=file       session/load creates this file, and is answered once it has been removed
//   BROKEN_WHILE=file    it exits at the start for as long as this file exists
//   STARTS=file          each start adds its pid to this file
//   STEERS=yes|late      it takes _session/steering and says "(steered: TEXT)", or answers as if its turn had ended
//   ON_PROMPT=command    runs for each prompt that is no script, with the prompt on its stdin. Its output is the reply
//   GREETED=file         each initialize adds its pid to this file
// With no RESTORE its session ids are s1, s2… in every process, so they collide.

import { exec, execSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { direct, holdOpen, throughProxy } from "./network-steps.mjs";

const {
  FAULT,
  RESTORE,
  STATE_DIR = process.env.HOME,
  STARTS,
  GREETED,
  HOLD_LOAD,
  INITIALIZE = "{}",
  LOGIN,
  DELETES,
  BROKEN_WHILE,
  STEERS,
  ON_PROMPT,
} = process.env;
const sessions = new Map();
const questions = new Map();
const received = [];
let lastId = 0;
let isSignedIn = LOGIN ? existsSync(LOGIN) : FAULT !== "needs-sign-in";

if (STARTS) appendFileSync(STARTS, `${process.pid}\n`);
if (FAULT === "exit-at-start" || (BROKEN_WHILE && existsSync(BROKEN_WHILE)))
  die(3, "cannot start: the flux is missing");
if (FAULT === "ignore-stop") {
  process.on("SIGTERM", () => {});
  setInterval(() => {}, 1000);
}

const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const update = (sessionId, update) => send({ method: "session/update", params: { sessionId, update } });
const say = (sessionId, text) =>
  update(sessionId, { sessionUpdate: "agent_message_chunk", content: { type: "text", text } });
const tell = (session, value) => say(session.id, JSON.stringify(value));

const STEPS = {
  say: (session, text) => say(session.id, text),
  big: (session, length) => say(session.id, "x".repeat(length)),
  /** Says "0,", "1,"… each padded to the width, with a pause after each if one is given. */
  async burst(session, count, width = 0, pause = 0) {
    for (let index = 0; index < count && !session.isCancelled; index++) {
      if (!say(session.id, `${index},`.padStart(width))) await once(process.stdout, "drain");
      if (pause) await sleep(pause);
    }
  },
  update: (session, value) => update(session.id, value),
  notify: (session, method, params) => send({ method, params: { sessionId: session.id, ...params } }),
  /** Says the answer, as JSON: {result} or {error}. */
  request: async (session, method, params) =>
    tell(session, await ask(method, { sessionId: session.id, ...params })),
  /** Asks permission, and says the id of the option that was chosen, or "cancelled". */
  async permission(session, toolCall = {}) {
    const options = ["allow_always", "allow_once", "reject_once"].map((kind) => ({
      optionId: kind,
      name: kind,
      kind,
    }));
    const call = { toolCallId: randomUUID(), title: "make", kind: "execute", ...toolCall };
    const { result } = await ask("session/request_permission", {
      sessionId: session.id,
      toolCall: call,
      options,
    });
    say(session.id, result?.outcome.optionId ?? "cancelled");
  },
  /** Asks, and takes the request back once the file exists. */
  async withdraw(session, method, file) {
    const answer = ask(method, { sessionId: session.id });
    const requestId = lastId;
    await STEPS.waitForFile(session, file);
    send({ method: "$/cancel_request", params: { requestId } });
    tell(session, await answer);
  },
  bigRequest: (session, length) => STEPS.request(session, "_scripted/big", { text: "x".repeat(length) }),
  /** Says the parameters of this prompt, with each block as the length of its text. */
  params: (session) => tell(session, session.params),
  raw: (session, text) => process.stdout.write(text.replaceAll("$SESSION", session.id)),
  /** Prints the text, this many times over, again and again until it is stopped or 1 GB is out. */
  async flood(_session, text, times) {
    const block = text.repeat(times);
    for (let sent = 0; sent < 2 ** 30; sent += block.length) {
      if (!process.stdout.write(block)) await once(process.stdout, "drain");
    }
  },
  /** Asks this many times at once, each with so much input, and says the codes of the refusals as they come. */
  async bigPermissions(session, count, length) {
    const options = [{ optionId: "no", name: "No", kind: "reject_once" }];
    const toolCall = { toolCallId: "big", title: "Big", rawInput: "x".repeat(length) };
    const askOnce = async () => {
      const { error } = await ask("session/request_permission", { sessionId: session.id, toolCall, options });
      if (error) say(session.id, error.data.code);
    };
    const asked = [];
    while (asked.length < count) {
      asked.push(askOnce());
      // Node cannot write a queue of several hundred megabytes in one go.
      if (process.stdout.writableNeedDrain) await once(process.stdout, "drain");
    }
    await Promise.all(asked);
  },
  /** Answers the prompt with this, whatever it is. */
  result(session, value) {
    session.result = value;
  },
  /** Runs a command in this folder or else that of its new or resumed session, and says its output. */
  shell: (session, command, cwd = session.cwd) =>
    say(session.id, execSync(command, { cwd, encoding: "utf8", stdio: "pipe" })),
  async onPrompt(session, text) {
    const running = promisify(exec)(ON_PROMPT, { cwd: session.cwd });
    running.child.stdin.end(text);
    const { stdout } = await Promise.race([running, session.cancelled.then(() => ({ stdout: "" }))]);
    say(session.id, stdout);
  },
  stderr: (_session, text) => process.stderr.write(text),
  sleep: (_session, milliseconds) => sleep(milliseconds),
  async waitForFile(_session, file) {
    while (!existsSync(file)) await sleep(10);
  },
  waitForCancel: (session) => session.cancelled,
  hang: () => new Promise(() => {}),
  exit: (_session, code, stderr = "") => new Promise(() => process.stdout.write("", () => die(code, stderr))),
  fail: (_session, error) => Promise.reject(error),
  /** Prints all that it has been sent, and repeats it as it does "exit" or "fail". */
  blurt(session, ending) {
    const all = JSON.stringify(received);
    for (const { params } of received) process.stdout.write(`debug: ${JSON.stringify(params)}\n`);
    return ending === "exit"
      ? STEPS.exit(session, 1, all)
      : STEPS.fail(session, { code: 401, message: all, data: { received } });
  },
  /** Says the pid of a child that has left the process group and ignores SIGTERM. */
  daemon(session) {
    const code = "process.on('SIGTERM', () => {}); setTimeout(() => {}, 120000)";
    tell(session, spawn(process.execPath, ["-e", code], { detached: true, stdio: "ignore" }).pid);
  },
  /** Says the pid of a child whose input is a pipe, as an MCP server's is. */
  helper: (session) => tell(session, spawn("cat").pid),
  proxy: async (session, ...texts) => tell(session, await throughProxy(texts)),
  holdOpen: async (session, text, count) => tell(session, await holdOpen(text, count)),
  direct: async (session, host, port) => tell(session, await direct(host, port)),
  /** Takes these steps without waiting for them. */
  later(session, ...steps) {
    void (async () => {
      for (const [step, ...args] of steps) await STEPS[step](session, ...args);
    })();
  },
  /** Takes these steps for each later prompt that is no script. */
  otherwise(session, ...steps) {
    session.nextSteps = steps;
  },
  /** Says what it knows, as JSON. */
  report: (session) => tell(session, { pid: process.pid, env: process.env, received, ...stateOf(session) }),
};

const METHODS = {
  initialize: () => ({
    protocolVersion: 1,
    agentInfo: { name: "scripted", version: "1" },
    authMethods: [{ id: "key", name: "Key" }],
    agentCapabilities: {
      loadSession: RESTORE === "load",
      sessionCapabilities: {
        fork: {},
        ...(RESTORE === "resume" && { resume: {}, close: {} }),
        ...(DELETES && { delete: {} }),
      },
    },
    ...(STEERS && { _meta: { steering: { supported: true } } }),
    ...JSON.parse(INITIALIZE),
  }),
  authenticate() {
    isSignedIn = true;
    return {};
  },
  "session/new"({ cwd }) {
    if (FAULT === "exit-at-new") die(4, "no session for you");
    if (!isSignedIn) throw { code: -32000, message: "Sign in first" };
    const session = open(RESTORE ? randomUUID() : `s${sessions.size + 1}`, []);
    session.cwd = cwd;
    if (FAULT === "early-updates") say(session.id, "early");
    return { sessionId: session.id, ...offerOf(session) };
  },
  "session/fork"({ sessionId }) {
    const session = open(randomUUID(), [...sessions.get(sessionId).prompts]);
    return { sessionId: session.id, ...offerOf(session) };
  },
  "session/resume": ({ sessionId, cwd }) => offerOf(Object.assign(restore(sessionId), { cwd })),
  async "session/load"({ sessionId }) {
    if (HOLD_LOAD) writeFileSync(HOLD_LOAD, "");
    while (HOLD_LOAD && existsSync(HOLD_LOAD)) await sleep(10);
    const session = restore(sessionId);
    const prompts = [...session.prompts];
    const replay = () => prompts.map((prompt) => say(sessionId, `replayed: ${prompt}`));
    if (FAULT === "late-replay") setTimeout(replay, 20);
    else replay();
    return offerOf(session);
  },
  "session/close": () => ({}),
  "session/delete": ({ sessionId }) => appendFileSync(DELETES, `${sessionId}\n`) ?? {},
  "session/set_mode": ({ sessionId, modeId }) => set(sessionId, { mode: modeId }),
  "session/set_model": ({ sessionId, modelId }) => set(sessionId, { model: modelId }),
  "session/set_config_option"({ sessionId, value }) {
    set(sessionId, { effort: value });
    return { configOptions: offerOf(sessions.get(sessionId)).configOptions };
  },
  async "session/prompt"({ sessionId, prompt, ...rest }) {
    const session = sessions.get(sessionId);
    session.params = { ...rest, prompt: prompt.map((block) => block.text?.length) };
    const text = prompt.at(-1)?.text ?? "";
    session.prompts.push(prompt.map((block) => block.text?.slice(0, 40_000)).join(""));
    save(session);
    session.isCancelled = false;
    session.result = undefined;
    session.cancelled = new Promise((resolve) => {
      session.cancel = resolve;
    });
    const script = text.startsWith("[")
      ? JSON.parse(text)
      : (session.nextSteps ?? [[ON_PROMPT ? "onPrompt" : "say", text]]);
    for (const [step, ...args] of script) await STEPS[step](session, ...args);
    return session.result ?? { stopReason: session.isCancelled ? "cancelled" : "end_turn" };
  },
  "_session/steering"({ sessionId, prompt }) {
    if (STEERS === "late") return { outcome: "promptRequired" };
    setImmediate(() => say(sessionId, `(steered: ${prompt[0].text})`));
    return { outcome: "injected" };
  },
  "session/cancel"({ sessionId }) {
    const session = sessions.get(sessionId) ?? {};
    session.isCancelled = true;
    session.cancel?.();
  },
  "_scripted/echo": (params) => ({ echo: params }),
  "_scripted/big": ({ length }) => ({ text: "x".repeat(length) }),
  "_scripted/say": ({ sessionId, text }) => ({ said: say(sessionId, text) }),
  "_scripted/hang": () => new Promise(() => {}),
};

for await (const line of createInterface({ input: process.stdin, crlfDelay: Number.POSITIVE_INFINITY })) {
  // Node 24's readline ends a line at these too, and this agent does so on any Node.
  if (FAULT !== "silent") for (const part of line.split(/[\u2028\u2029]/)) handle(JSON.parse(part));
}
if (FAULT !== "ignore-stop") process.exit(0);

async function handle({ id, method, params, result, error }) {
  if (method === undefined) return questions.get(id)?.({ result, error });
  if (method === "initialize" && GREETED) appendFileSync(GREETED, `${process.pid}\n`);
  if (method !== "session/prompt") received.push({ method, params });
  try {
    if (!METHODS[method]) throw { code: -32601, message: "Method not found" };
    const answer = await METHODS[method](params);
    if (id !== undefined) send({ id, result: answer });
  } catch (thrown) {
    if (id !== undefined)
      send({ id, error: { code: thrown.code ?? -32603, message: thrown.message, data: thrown.data } });
  }
}

function ask(method, params) {
  return new Promise((resolve) => {
    questions.set(++lastId, resolve);
    send({ id: lastId, method, params });
  });
}

function open(id, prompts) {
  const session = { id, prompts, mode: "ask", model: "small", effort: "low" };
  sessions.set(id, session);
  save(session);
  return session;
}

function restore(id) {
  if (FAULT === "exit-at-load") die(5, "the saved session is poison");
  if (FAULT === "sign-in-at-load" || !isSignedIn) throw { code: -32000, message: "Sign in first" };
  if (FAULT === "refuse-load") throw { code: -32002, message: "No such session" };
  return open(id, JSON.parse(readFileSync(join(STATE_DIR, `${id}.json`), "utf8")));
}

function save({ id, prompts }) {
  if (RESTORE) writeFileSync(join(STATE_DIR, `${id}.json`), JSON.stringify(prompts));
}

function set(sessionId, values) {
  Object.assign(sessions.get(sessionId), values);
  return {};
}

function stateOf({ id, prompts, mode, model, effort }) {
  return { sessionId: id, prompts, mode, model, effort };
}

function offerOf({ mode, model, effort }) {
  const options = ["low", "high"].map((value) => ({ value, name: value }));
  return {
    modes: { currentModeId: mode, availableModes: ["ask", "plan", "yolo"].map((id) => ({ id, name: id })) },
    models: {
      currentModelId: model,
      availableModels: ["small", "large"].map((modelId) => ({ modelId, name: modelId })),
    },
    configOptions: [{ id: "effort", name: "Effort", type: "select", currentValue: effort, options }],
  };
}

function die(code, stderr) {
  writeFileSync(2, stderr);
  process.exit(code);
}
