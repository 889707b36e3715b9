import { messageOf } from "../src/rpc/errors.ts";
import { isTooDeep, tooDeep } from "../src/rpc/limits.ts";
import { Problem } from "./problem.ts";

export function parseBody(body: string): unknown {
  if (isTooDeep(body)) throw tooDeep("The client");
  try {
    return JSON.parse(body);
  } catch (error) {
    throw new Problem(400, `The body is not JSON: ${messageOf(error)}.`);
  }
}
