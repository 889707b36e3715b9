import { Refusal } from "../rpc/errors.ts";

/** The two parts of a list's cursor, which are a time and what tells rows of that time apart. */
export function readCursor(cursor: string, key: RegExp): [time: number, key: string] {
  const [, time, rest = ""] = /^(\d{1,15})\.(.*)$/.exec(cursor) ?? [];
  if (time !== undefined && key.test(rest)) return [Number(time), rest];
  throw new Refusal(
    "invalid_params",
    "This cursor is not from this gateway. Send the nextCursor of the last page.",
  );
}
