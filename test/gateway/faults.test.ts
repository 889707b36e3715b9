// A longer run: FAULTS=1000 FAULT_SEED=7 npx vitest run test/gateway/faults.test.ts
// The seed fixes the prompts, the faults and their cues. The timing between processes is the machine's.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { within } from "../../client/waiting.ts";
import { counted, script } from "../support/clients/client.ts";
import { readLog, sessionWithClients } from "../support/fault-session.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";

const COUNT = Number(process.env.FAULTS ?? 16);
const SEED = Number(process.env.FAULT_SEED ?? 1);
const SESSIONS = 4;
const CHUNKS = 30;
const PATIENCE = 60_000;

/** `outcomes` are how a prompt may end under the fault. */
const FAULTS = {
  "dropped stream": {
    weight: 7,
    outcomes: ["end_turn"],
    async strike({ victim, target, delay }) {
      const { network } = victim[target];
      // What the gateway sends meanwhile is lost in flight.
      network.stall();
      await sleep(delay);
      network.cut();
      network.resume();
    },
  },
  cancel: {
    weight: 5,
    outcomes: ["end_turn"],
    // Another client can cancel only a turn that it has heard of.
    strike: ({ victim, target, sender }) => victim[victim[target].heard ? target : sender].cancel(),
  },
  "killed agent": {
    weight: 5,
    outcomes: ["end_turn", "agent_exited"],
    async strike({ gateway, agents, delay }) {
      const pid = agents()[delay % agents().length];
      process.kill(pid, "SIGKILL");
      // The gateway hears of it a moment after the process has gone.
      await until(() => expect(gateway.logs).toContainEqual(expect.objectContaining({ worker: pid })));
    },
  },
  "killed gateway": {
    weight: 3,
    outcomes: ["end_turn", "turn_interrupted", "stream_gap"],
    async strike({ gateway, agents }) {
      const old = agents();
      await gateway.restart("SIGKILL");
      await until(() => expect(agents().filter((pid) => old.includes(pid))).toEqual([]));
    },
  },
};

const clientKind = fc.constantFrom("socket", "stream");
const roundPlan = fc.record({
  fault: fc.constantFrom(...Object.entries(FAULTS).flatMap(([name, { weight }]) => Array(weight).fill(name))),
  victim: fc.nat(SESSIONS - 1),
  target: clientKind,
  /** The fault comes `delay` milliseconds after the prompts are sent, or after the first word. */
  awaitsFirstWord: fc.boolean(),
  delay: fc.nat(40),
  prompts: fc.array(fc.record({ sender: clientKind, asks: fc.boolean(), isHeld: fc.boolean() }), {
    minLength: SESSIONS,
    maxLength: SESSIONS,
  }),
});

const title = `${COUNT} faults of seed ${SEED} lose nothing, double nothing and leave no request open`;
test.runIf(process.platform === "linux")(title, { timeout: PATIENCE + COUNT * 10_000 }, async () => {
  const starts = join(scratch(), "starts");
  const agent = scripted({ env: { RESTORE: "resume", STARTS: starts }, pool: { sessionsPerProcess: 2 } });
  const gateway = await serve({ agents: { agent }, breaker: { failures: 10 * COUNT }, logLevel: "warn" });
  const sessions = [];
  while (sessions.length < SESSIONS) sessions.push(await sessionWithClients(gateway));
  const world = { gateway, sessions, agents: () => liveAgents(starts) };

  const tally = {};
  for (const [round, plan] of fc
    .sample(roundPlan, { seed: SEED, numRuns: COUNT, unbiased: true })
    .entries()) {
    const late = () => new Error("A request did not end.");
    const outcomes = await within(PATIENCE, play(world, plan, round), late).catch((error) => {
      console.error(`Round ${round}: ${JSON.stringify(plan)}\n${gateway.stderr.slice(-2000)}`);
      throw error;
    });
    tally[plan.fault] ??= {};
    for (const key of ["faults", ...outcomes]) tally[plan.fault][key] = (tally[plan.fault][key] ?? 0) + 1;
    if (process.env.FAULTS && round % 100 === 99) console.log(`${round + 1} faults`);
  }

  // What a round read from the log has also survived all the faults after it.
  for (const { sessionId, log } of sessions) expect(await readLog(gateway, sessionId, 0)).toEqual(log);
  if (process.env.FAULTS) console.table(tally);
  else expect(Object.keys(tally).sort()).toEqual(Object.keys(FAULTS).sort());
});

/** Starts a turn in every session, strikes once, and checks every session. Gives how each prompt ended. */
async function play(world, plan, round) {
  const { gateway, sessions } = world;
  const release = join(gateway.folder, `release-${round}`);
  const turns = plan.prompts.map(({ sender, asks, isHeld }, index) => {
    const session = sessions[index];
    const label = `${round}.${index}:`;
    const isCancelled = plan.fault === "cancel" && index === plan.victim;
    const prompt = script(
      ["say", label],
      ["burst", CHUNKS, 0, 1],
      ...(asks ? [["permission"]] : []),
      ...(isCancelled ? [["waitForCancel"]] : isHeld ? [["waitForFile", release]] : []),
    );
    session.socket.heard = session.stream.heard = "";
    return {
      ...{ session, sender, prompt, answer: session[sender].send(prompt) },
      whole: label + counted(CHUNKS) + (asks ? "allow_once" : ""),
      outcomes: isCancelled ? ["cancelled"] : FAULTS[plan.fault].outcomes,
    };
  });
  const { session: victim, sender } = turns[plan.victim];
  if (plan.awaitsFirstWord) while (victim[sender].heard === "") await sleep(1);
  await sleep(plan.delay);
  await FAULTS[plan.fault].strike({ ...world, ...plan, victim, sender });
  writeFileSync(release, "");
  return Promise.all(turns.map((turn) => check(gateway, turn)));
}

async function check(gateway, { session, sender, prompt, answer, whole, outcomes }) {
  const { sessionId, socket, stream, log } = session;
  const after = log.at(-1)?.seq ?? 0;

  // Guarantee 3: the prompt ends, in a way that the fault explains, and the next one works.
  const { outcome, heard } = await answer;
  expect(outcomes).toContain(outcome);
  const isTold = (code) => code === "stream_gap" || code === "turn_interrupted";
  let next = sender === "stream" && isTold(outcome) ? { outcome, heard } : await stream.send("next");
  const heardBeforeGap = isTold(next.outcome) ? next.heard : "";
  if (isTold(next.outcome)) {
    expect(outcomes).toContain(next.outcome);
    await stream.load(after);
    next = await stream.send("next");
  }
  expect(next.outcome).toBe("end_turn");

  const entries = await readLog(gateway, sessionId, after);
  log.push(...entries);
  expect(entries.map(({ seq }) => seq)).toEqual(entries.map((_, index) => after + index + 1));
  const turns = turnsIn(entries);
  const [{ said = "", ended = outcome } = {}] = turns.slice(0, -1);
  // Only a prompt that was cancelled or interrupted on its way may have no turn, and none has two.
  const mayBeUnsent = turns.length === 1 && (outcome === "cancelled" || outcome === "turn_interrupted");
  expect(turns.map((turn) => turn.prompt)).toEqual(mayBeUnsent ? ["next"] : [prompt, "next"]);
  expect(ended).toBe(outcome === "stream_gap" ? "end_turn" : outcome);
  if (ended === "end_turn") expect(said).toBe(whole);
  else expectPrefix(said.replace(/(allow_once|cancelled)$/, ""), whole);

  // Guarantee 1: the log has all that a client heard.
  expectPrefix(heardBeforeGap, said);

  // Guarantee 2: each client has the whole log, in order and once, and an answer came after its updates.
  expect(next.heard).toBe(`${said}next`);
  await until(() => expect(socket.heard).toBe(`${said}next`));
  if (sender === "socket" || !isTold(outcome)) expect(heard).toBe(said);
  return outcome;
}

function turnsIn(entries) {
  const turns = [];
  for (const { method, update, result, error } of entries) {
    if (method === "_gateway/turn_started") turns.push({ said: "", ended: "never" });
    const turn = turns.at(-1);
    if (method === "_gateway/turn_ended") turn.ended = result?.stopReason ?? error.data.code;
    if (update?.sessionUpdate === "user_message_chunk") turn.prompt = update.content.text;
    if (update?.sessionUpdate === "agent_message_chunk") turn.said += update.content.text;
  }
  return turns;
}

function expectPrefix(start, text) {
  expect(start).toBe(text.slice(0, start.length));
}

/** A pid may have been used again, so only a process with this test's variable counts. */
function liveAgents(starts) {
  const isOurs = (pid) => {
    try {
      return readFileSync(`/proc/${pid}/environ`, "utf8").includes(`STARTS=${starts}\0`);
    } catch {
      return false;
    }
  };
  return readFileSync(starts, "utf8").trim().split("\n").filter(isOurs).map(Number);
}
