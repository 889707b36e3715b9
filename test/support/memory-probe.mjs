// Loaded into a gateway: at SIGUSR2 it collects garbage, and logs the bytes that are still held.
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");

process.on("SIGUSR2", () => {
  collect();
  // Buffers are freed a moment after the collection that finds them.
  setImmediate(() => {
    collect();
    const { heapUsed, external } = process.memoryUsage();
    process.stderr.write(`${JSON.stringify({ heldBytes: heapUsed + external })}\n`);
  });
});
