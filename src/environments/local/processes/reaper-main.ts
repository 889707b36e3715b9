import { setTimeout as sleep } from "node:timers/promises";
import { STDIN_GRACE } from "../../environment.ts";
import { killOrphans } from "./terminate.ts";

// The gateway's death has closed its workers' stdin, so most of them tidy up and leave by themselves.
await sleep(STDIN_GRACE);
await killOrphans(String(process.argv[2]));
