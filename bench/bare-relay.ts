// The floor: the least that a Fastify server must do to commit each message to SQLite and then relay it.
// It has no users, policy, sandbox, limits, history or recovery.
import { spawn } from "node:child_process";
import type { ServerResponse } from "node:http";
import Fastify from "fastify";
import Sqlite from "libsql";
import { ignore } from "../src/async/waiting.ts";
import { LineSplitter } from "../src/rpc/lines.ts";
import { LOAD_AGENT, SESSIONS_PER_PROCESS } from "./servers/gateway.ts";

interface Client {
  agent: NodeJS.WritableStream;
  stream?: ServerResponse;
}

interface Message {
  id?: number;
  params?: { sessionId?: string };
  result?: { sessionId?: string };
}

const HEARTBEAT_INTERVAL = 15_000;

const db = new Sqlite("relay.db");
db.exec("pragma journal_mode = wal; pragma synchronous = normal; create table log (entries text)");
const insert = db.prepare("insert into log values (?)");
const byName = new Map<string, Client>();
const bySession = new Map<string | undefined, Client>();
const requests = new Map<number | undefined, (answer: Message) => void>();
let batch: { text: string; send(): void }[] = [];
let newestAgent: NodeJS.WritableStream;
let lastId = 0;

const app = Fastify();
app.post<{ Params: { name: string }; Body: Message }>("/v1/acp/:name", ({ params, body }, reply) => {
  const client = byName.get(params.name) ?? connect(params.name);
  const { stream } = client;
  requests.set(++lastId, (answer) => {
    if (answer.result?.sessionId) bySession.set(answer.result.sessionId, client);
    const text = JSON.stringify({ ...answer, id: body.id });
    commit(text, () =>
      stream ? stream.write(`data: ${text}\n\n`) : reply.type("application/json").send(text),
    );
  });
  const text = JSON.stringify({ ...body, id: lastId });
  commit(text, () => {
    client.agent.write(`${text}\n`);
    if (stream) reply.code(202).send();
  });
});
app.get<{ Params: { name: string } }>("/v1/acp/:name", ({ params }, reply) => {
  const client = byName.get(params.name) ?? connect(params.name);
  client.stream = reply.hijack().raw.writeHead(200, { "content-type": "text/event-stream" });
  client.stream.flushHeaders();
});
setInterval(() => {
  for (const { stream } of byName.values()) stream?.write(":\n\n");
}, HEARTBEAT_INTERVAL);
console.log(`listening on ${await app.listen({ host: "127.0.0.1", port: 0, backlog: 4096 })}`);

function connect(name: string): Client {
  if (byName.size % SESSIONS_PER_PROCESS === 0) {
    const { stdin, stdout } = spawn(LOAD_AGENT.command, LOAD_AGENT.args);
    const lines = new LineSplitter({ line: fromAgent, oversize: ignore });
    stdout.on("data", (chunk: Buffer) => lines.push(chunk));
    newestAgent = stdin;
  }
  const client = { agent: newestAgent };
  byName.set(name, client);
  return client;
}

function fromAgent(text: string): void {
  const message: Message = JSON.parse(text);
  const stream = bySession.get(message.params?.sessionId)?.stream;
  if (stream) commit(text, () => stream.write(`data: ${text}\n\n`));
  requests.get(message.id)?.(message);
  requests.delete(message.id);
}

/** All that one turn of the event loop brings is one row. */
function commit(text: string, send: () => void): void {
  if (batch.push({ text, send }) > 1) return;
  setImmediate(() => {
    const committed = batch;
    batch = [];
    insert.run([committed.map((entry) => entry.text).join("\n")]);
    for (const entry of committed) entry.send();
  });
}
