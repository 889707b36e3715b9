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
