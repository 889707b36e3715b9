// node hog.mjs disk|files|memory|processes AMOUNT [FOLDER]: takes that many megabytes, files or processes, in steps,
// prints "done", holds them for HOLD milliseconds, and ends. Run it only within hard bounds.
import { spawn } from "node:child_process";
import { appendFileSync, mkdirSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const [kind, amount, folder = "."] = process.argv.slice(2);
const { HOLD = "15000", PAUSE = "20" } = process.env;
const held = [];

const STEPS = {
  disk: () => appendFileSync(join(folder, "hoard"), Buffer.alloc(2 ** 20, 1)),
  files(index) {
    mkdirSync(join(folder, "hoard"), { recursive: true });
    writeFileSync(join(folder, "hoard", String(index)), "");
  },
  memory: () => held.push(Buffer.alloc(2 ** 20, 1)),
  // With no variables, and in a session of its own, as a daemon has.
  processes: () => held.push(spawn("/bin/sleep", ["30"], { env: {}, detached: true, stdio: "ignore" })),
};
const AT_ONCE = { disk: 1, files: 20, memory: 4, processes: 1 };

/** It stops far inside the gateway's margin, since a write that fails would end it before a slow gateway does. */
function hasRoom() {
  const { bavail, bsize, ffree } = statfsSync(folder);
  return { disk: bavail * bsize > 3 * 2 ** 20, files: ffree > 100 }[kind] ?? true;
}

try {
  for (let index = 0; index < Number(amount) && hasRoom(); index++) {
    STEPS[kind](index);
    if (index % AT_ONCE[kind] === 0) await sleep(Number(PAUSE));
  }
  console.log("done");
  await sleep(Number(HOLD));
} finally {
  for (const each of held) each.kill?.();
}
