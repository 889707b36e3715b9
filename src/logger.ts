import { type Logger, pino } from "pino";
import pretty from "pino-pretty";
import type { Config } from "./config/schema.ts";

/** Logs go to stderr: readable in a terminal, JSON anywhere else. */
export function createLogger({ logLevel }: Config): Logger {
  const destination = process.stderr.isTTY
    ? pretty({ destination: 2, sync: true, singleLine: true, ignore: "pid,hostname" })
    : process.stderr;
  return pino({ level: logLevel }, destination);
}
