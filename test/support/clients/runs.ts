import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { until } from "../gateway.ts";

export const ASYNC = { prefer: "respond-async" };

/** The body of the answer to `POST /v2/runs`, with its `status`. */
export async function postRun(gateway, json, headers = {}, init = {}) {
  const response = await gateway.fetch("/v2/runs", { json, headers, ...init });
  return { status: response.status, ...(await response.json()) };
}

/** Waits until `GET /v2/runs/:id` matches, and gives the run. */
export function runWhen(gateway, id, expected, init = {}) {
  return until(async () => {
    const run = await (await gateway.fetch(`/v2/runs/${id}`, init)).json();
    expect(run).toMatchObject(expected);
    return run;
  });
}

export async function sessionsOf(gateway, token = gateway.token) {
  return (await (await gateway.fetch("/v2/sessions", { token })).json()).sessions;
}

/** Queues a run, and gives its id. */
export async function queueRun(gateway, json, token = gateway.token) {
  const run = await postRun(gateway, json, ASYNC, { token });
  expect(run).toMatchObject({ status: 202 });
  return run.id;
}

export async function listRuns(gateway, query = {}, token = gateway.token) {
  const { lentAt: since = "2020-01-01" } = gateway;
  return (await gateway.fetch(`/v2/runs?${new URLSearchParams({ since, ...query })}`, { token })).json();
}

/** Waits until the user has this many runs and all are done, and gives them, the oldest first. */
export function allDone(gateway, count, token = gateway.token) {
  return until(async () => {
    const { runs } = await listRuns(gateway, { limit: 500 }, token);
    expect(runs.map(({ state }) => state)).toEqual(Array(count).fill("done"));
    return runs.reverse();
  }, 50_000);
}

/** A step at which the scripted agent waits, until `open` is called. */
export function gateIn(folder, name = "go") {
  const file = join(folder, name);
  return { step: ["waitForFile", file], file, open: () => writeFileSync(file, "") };
}
