import { once } from "node:events";
import { connect, createServer } from "node:net";
import { buffer, text } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { FRAME, MAX_PAYLOAD } from "../../src/environments/guest/channel.ts";
import { Guest } from "../../src/environments/guest/client.ts";
import { Multiplexer } from "../../src/environments/guest/multiplexer.ts";
import { until } from "../support/gateway.ts";

async function socketPair() {
  const server = createServer({ noDelay: true });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const near = connect({ port: server.address().port, host: "127.0.0.1", noDelay: true });
  const [far] = await once(server, "connection");
  server.close();
  onTestFinished(() => void near.destroy());
  return [near, far.on("error", () => {})];
}

function frame(id, kind, payload = Buffer.alloc(0), length = payload.length) {
  const header = Buffer.alloc(9);
  header.writeUInt32BE(id, 0);
  header.writeUInt8(kind, 4);
  header.writeUInt32BE(length, 5);
  return Buffer.concat([header, payload]);
}

test("channels that send both ways at once each get their own bytes, whatever the sizes", async () => {
  const [near, far] = await socketPair();
  const gateway = new Multiplexer(near, 1, () => {});
  new Multiplexer(far, 2, (_name, channel) => channel.pipe(channel));
  const size = fc.oneof(fc.nat(300), fc.nat(900_000), fc.constantFrom(MAX_PAYLOAD, MAX_PAYLOAD + 1));
  const property = fc.asyncProperty(
    fc.array(fc.array(size, { maxLength: 6 }), { maxLength: 5 }),
    async (plans) => {
      const echoes = plans.map(async (sizes, index) => {
        const chunks = sizes.map((each, at) => Buffer.alloc(each, `${index}.${at} `));
        const channel = gateway.open("echo");
        for (const chunk of chunks) channel.write(chunk);
        return (await buffer(channel.end())).equals(Buffer.concat(chunks));
      });
      expect(await Promise.all(echoes)).not.toContain(false);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test("a channel that nobody reads holds little, and what has arrived outlasts the connection", async () => {
  const [near, far] = await socketPair();
  const gateway = new Multiplexer(near, 1, () => {});
  const guest = new Multiplexer(far, 2, (name, channel) =>
    channel.end(name === "flood" ? Buffer.alloc(2 ** 25) : name),
  );
  const [flood, last] = [gateway.open("flood"), gateway.open("last words")];
  await until(() => expect(flood.readableLength).toBeGreaterThan(2 ** 18));
  expect(await text(gateway.open("other"))).toBe("other");
  expect(flood.readableLength).toBeLessThan(2 ** 20);
  guest.close();
  await gateway.closed;
  expect(await text(last)).toBe("last words");
  expect(await text(gateway.open("late"))).toBe("");
});

const opening = frame(2, FRAME.open);
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

test.each([
  ["sends past its window", [opening, ...times(10, () => frame(2, FRAME.data, Buffer.alloc(MAX_PAYLOAD)))]],
  [
    "sends many tiny chunks that nobody reads",
    [opening, ...times(5000, () => frame(2, FRAME.data, Buffer.alloc(1)))],
  ],
  ["announces a huge frame", [frame(2, FRAME.data, Buffer.alloc(0), 2 ** 31)]],
  ["gives credit that it was not owed", [opening, frame(2, FRAME.credit)]],
  ["sends data after its end", [opening, frame(2, FRAME.end), frame(2, FRAME.data, Buffer.alloc(1))]],
  ["opens a channel twice", [opening, opening]],
  ["opens one of the gateway's ids", [frame(1, FRAME.open)]],
  ["opens too many", times(5000, (index) => frame(2 + 2 * index, FRAME.open))],
  ["sends an unknown kind", [opening, frame(2, 99)]],
])("a guest that %s loses its connection", async (_case, frames) => {
  const [near, far] = await socketPair();
  const gateway = new Multiplexer(near, 1, () => {});
  far.write(Buffer.concat(frames));
  await until(() => expect(gateway.isClosed).toBe(true));
});

test("a guest's answers are checked, and it reaches only the ports that it was given", async () => {
  const [near, far] = await socketPair();
  const guest = new Guest(near, "test", async () => ({ code: null, signal: "SIGKILL" }));
  const answers = {
    "call/usage": '{"result":{"memory":-1}}',
    "call/now": `{"result":1${" ".repeat(2 ** 21)}}`,
  };
  const tampered = new Multiplexer(far, 2, (name, channel) => channel.resume().end(answers[name] ?? "{}"));
  await expect(guest.call("usage")).rejects.toThrow();
  await expect(guest.call("now")).rejects.toThrow();
  await guest.listen([5432], (port, connection) => connection.end(`port ${port}`));
  expect(await Promise.all(["5432", "22"].map((port) => text(tampered.open(port))))).toEqual([
    "port 5432",
    "",
  ]);
});
