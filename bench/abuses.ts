import { randomUUID } from "node:crypto";
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "../src/async/waiting.ts";
import { MAX_VALUES } from "../src/rpc/limits.ts";
import { fieldsOf, type Params } from "../src/rpc/message.ts";
import { many } from "./work.ts";

/* What one user can do to a gateway that others share. The steps are those of test/support/agents/scripted.mjs. */

const MB = 2 ** 20;
const text = (megabytes: number) => "x".repeat(megabytes * MB);

/** The code of a refusal, if there was one. */
type Told = string | undefined;

export const ABUSES: Record<string, (abuser: Abuser) => Promise<Told | Told[]>> = {
  "has an agent print `y` lines without end": (abuser) => abuser.turn(["flood", "y\n", 30_000]),
  "has an agent print one endless line": (abuser) => abuser.turn(["flood", "y", 60_000]),
  "sends 30 MB of `[{},{},…]`, 10 times": (abuser) =>
    abuser.repeat(10, "_gateway/ping", `{"a":[${"{},".repeat(10 * MB)}{}]}`),
  "sends just under the limit of values, 50 times": (abuser) =>
    abuser.repeat(50, "session/list", `{"a":[${"{},".repeat(MAX_VALUES / 2 - 10)}{}]}`),
  "sends 30 MB of text, 40 times at once": (abuser) =>
    abuser.repeat(40, "_gateway/ping", `{"a":"${text(30)}"}`, 40),
  async "has an agent ask about 50 malformed 64 KB commands"(abuser) {
    const commands = ["a[", "((", "\x24{", '"$[', "<("].map((opener) =>
      opener.repeat(65_000 / opener.length),
    );
    const steps = commands.map((command) => ["permission", { rawInput: { command } }]);
    const prompt = JSON.stringify(Array(10).fill(steps).flat());
    const { results } = await abuser.post("/v2/runs", JSON.stringify({ prompt }));
    return (results as { rejected: Params[] }[]).flatMap(({ rejected }) =>
      rejected.map(({ by }) => `rejected: ${by}`),
    );
  },
  "opens 45 connections with 30 MB of `_meta`": (abuser) => abuser.connections(45, text(30)),
  "opens 1,000 connections with 0.9 MB of `_meta`": (abuser) => abuser.connections(1000, text(0.9)),
  async "leaves 40 permission requests of 20 MB waiting"(abuser) {
    const sessionId = await abuser.newSession();
    void abuser.prompt(sessionId, ["bigPermissions", 40, 20 * MB]);
    for (let history = ""; history.split("quota_exceeded").length < 30; await sleep(200)) {
      history = JSON.stringify(await abuser.get(`/v2/sessions/${sessionId}/turns`));
    }
    const { approvals } = await new Abuser(abuser.url, "admin").get("/v2/approvals");
    return Array.isArray(approvals) ? "quota_exceeded" : "the admin's list failed";
  },
  async "loads a 30 MB reply on 40 connections that do not read"(abuser) {
    const sessionId = await abuser.newSession();
    await abuser.prompt(sessionId, ["big", 30 * MB]);
    const readers = await many(40, () => new Abuser(abuser.url).loadWithoutReading(sessionId), 40);
    for (; ; await sleep(200)) {
      const told = await Promise.all(readers.map((reader) => reader.call("_gateway/ping", "{}")));
      if (told.filter(Boolean).length >= 35) return told;
    }
  },
  "streams 200 MB under `maxStorage: 1MB`": ({ url }) =>
    new Abuser(url, "capped").turn(["burst", 200_000, 1000]),
  async "sends 10 MB request ids and unknown fields, 20 times"(abuser) {
    const long = text(10);
    const byId = await many(20, () => abuser.call("session/list", "{}", long), 1);
    return [...byId, ...(await abuser.repeat(20, "session/new", `{"cwd":"/","unknown":"${long}"}`))];
  },
  "leaves a permission request open on each of 3 workers": (abuser) =>
    Promise.race([0, 1, 2].map(() => abuser.turn(["permission"]))),
  async "crashes the agent in 4 turns"(abuser) {
    const sessionId = await abuser.newSession();
    return many(4, () => abuser.prompt(sessionId, ["exit", 1]), 1);
  },
};

/** These run at full speed, and ask for more than there is. Only a gateway from `startBounded` may be given them. */
export const EXHAUSTIONS: typeof ABUSES = {
  "has an agent write 3 GB to a disk of 2 GB": (abuser) =>
    abuser.turn(["shell", "head -c 3G /dev/zero > hoard; sleep 20"]),
  "has an agent start 1,000 processes, of 500 tasks": (abuser) =>
    abuser.turn(["shell", "bash -c 'for n in $(seq 1000); do sleep 20 & done; wait'"]),
  "has an agent take 5 GB of memory, of 4 GB": (abuser) =>
    abuser.turn([
      "shell",
      `${process.execPath} -e 'held = Array.from({ length: 500 }, () => Buffer.alloc(1e7, 1))'`,
    ]),
};

/** One connection on /v2/rpc, with no stream unless it opens one. Parameters are given as JSON. */
export class Abuser {
  private readonly headers: Record<string, string>;
  private initialized?: Promise<unknown>;

  constructor(
    readonly url: string,
    token = "abuser",
  ) {
    this.headers = {
      authorization: `Bearer ${token}`,
      "content-type": "application/json",
      "x-acp-connection-id": randomUUID(),
    };
  }

  async get(path: string): Promise<Params> {
    return (await fetch(this.url + path, { headers: this.headers })).json();
  }

  async post(path: string, body: string): Promise<Params> {
    const response = await fetch(this.url + path, { method: "POST", headers: this.headers, body });
    return response.status === 202 ? {} : response.json();
  }

  async call(method: string, params: string, id?: string): Promise<Told> {
    return toldIn(await this.send(method, params, id));
  }

  repeat(count: number, method: string, params: string, atOnce = 3): Promise<Told[]> {
    return many(count, () => this.call(method, params), atOnce);
  }

  connections(count: number, meta: string): Promise<Told[]> {
    return many(
      count,
      () => new Abuser(this.url).call("initialize", `{"protocolVersion":1,"_meta":{"a":"${meta}"}}`),
      3,
    );
  }

  async newSession(): Promise<string> {
    const answer = await this.send("session/new", '{"cwd":"/","mcpServers":[]}');
    if (toldIn(answer)) throw toldIn(answer);
    return String(fieldsOf(answer.result).sessionId);
  }

  prompt(sessionId: string, step: unknown[]): Promise<Told> {
    const prompt = [{ type: "text", text: JSON.stringify([step]) }];
    return this.call("session/prompt", JSON.stringify({ sessionId, prompt }));
  }

  turn(step: unknown[]): Promise<Told> {
    return this.newSession().then((sessionId) => this.prompt(sessionId, step), String);
  }

  async loadWithoutReading(sessionId: string): Promise<this> {
    await this.call("_gateway/ping", "{}");
    request(`${this.url}/v2/rpc`, { headers: this.headers }, ignore).on("error", ignore).end();
    await this.call("session/load", JSON.stringify({ sessionId, cwd: "/" }));
    return this;
  }

  private async send(method: string, params: string, id: string = randomUUID()): Promise<Params> {
    if (method !== "initialize") {
      this.initialized ??= this.send("initialize", '{"protocolVersion":1}');
      await this.initialized;
    }
    return this.post("/v2/rpc", `{"jsonrpc":"2.0","id":"${id}","method":"${method}","params":${params}}`);
  }
}

function toldIn({ error, code }: Params): Told {
  return (code ?? fieldsOf(fieldsOf(error).data).code) as Told;
}
