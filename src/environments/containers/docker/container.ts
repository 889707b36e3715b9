import type { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import type Docker from "dockerode";
import type { Container, ContainerEnd } from "../engine.ts";
import { statusOf } from "./errors.ts";

const RETRY_AFTER = 500;
const REMOVAL_TIMEOUT = 30_000;
const FRAME_HEADER = 8;

/** A container that has been started. */
export function watch(container: Docker.Container): Container {
  const removed = new AbortController();
  return {
    ended: endOf(container, removed.signal),
    remove() {
      removed.abort();
      return remove(container);
    },
  };
}

export async function remove(container: Docker.Container): Promise<void> {
  const abortSignal = AbortSignal.timeout(REMOVAL_TIMEOUT);
  await container.remove({ force: true, v: true, abortSignal }).catch((error: unknown) => {
    // Someone else has removed it, or is doing so.
    if (statusOf(error) !== 404 && statusOf(error) !== 409) throw error;
  });
}

async function endOf(container: Docker.Container, abortSignal: AbortSignal): Promise<ContainerEnd> {
  while (!abortSignal.aborted) {
    try {
      await waitFor(container, abortSignal);
      const { ExitCode: exitCode, OOMKilled, Running } = (await container.inspect()).State;
      if (Running) throw new Error("The wait was cut short.");
      const output = await container.logs({ stdout: true, stderr: true, tail: 20 }).then(textOf, () => "");
      // The engine sets this flag when any process in it was killed for memory, however long ago.
      const isOutOfMemory = OOMKilled && exitCode === 137;
      return { reason: `its container ended with status ${exitCode}`, exitCode, isOutOfMemory, output };
    } catch (error) {
      if (statusOf(error) === 404) return { reason: "its container was removed", output: "" };
      // A container may outlive a restart of its engine.
      await sleep(RETRY_AFTER, null, { ref: false });
    }
  }
  return { reason: "its container was lost or stopped answering, and Docker does not say why", output: "" };
}

/** The client's own `wait` never ends if the engine goes away after its headers. */
async function waitFor({ id, modem }: Docker.Container, abortSignal: AbortSignal): Promise<void> {
  const request = { path: `/containers/${id}/wait`, method: "POST", statusCodes: { 200: true } };
  const answer = await promisify(modem.dial).call(modem, { ...request, isStream: true, abortSignal });
  await finished((answer as Readable).resume());
}

/** A log is a row of frames, each with its length at the end of its header. */
function textOf(log: Buffer): string {
  const parts: Buffer[] = [];
  for (let at = 0; at + FRAME_HEADER <= log.length; ) {
    const end = at + FRAME_HEADER + log.readUInt32BE(at + 4);
    parts.push(log.subarray(at + FRAME_HEADER, end));
    at = end;
  }
  return Buffer.concat(parts).toString();
}
