// An agent that uses too much of what its prompt names, and then never answers.
import { spawn } from "node:child_process";
import { openSync } from "node:fs";
import { createInterface } from "node:readline";

const EXCESSES = {
  // Each child stays under the tests' limit, and has left the process group.
  memory() {
    const hold = "globalThis.held = Buffer.alloc(100 * 2 ** 20, 1); process.stdin.resume()";
    // In a container the kernel kills only a child, and the agent then takes too much itself.
    for (let child = 0; child < 3; child++)
      spawn(process.execPath, ["-e", hold], { detached: true }).on("exit", () =>
        Buffer.alloc(400 * 2 ** 20, 1),
      );
  },
  cpu() {
    while (process.cpuUsage().user < 30e6);
  },
  openFiles() {
    for (let file = 0; file < 1000; file++) openSync("/dev/null");
  },
};

const RESULTS = {
  initialize: { protocolVersion: 1 },
  "session/new": { sessionId: "only" },
  "session/prompt": { stopReason: "end_turn" },
};

createInterface(process.stdin).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const excess = EXCESSES[params?.prompt?.at(-1).text];
  if (excess) excess();
  else if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: RESULTS[method] }));
});
