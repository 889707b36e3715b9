import stringWidth from "string-width";
import wrapAnsi from "wrap-ansi";
import { plain, seconds } from "../terminal.ts";
import type { Result } from "./conversation.ts";

const GUTTER = " │ ";
const NARROWEST = 24;

/** As many answers beside each other as fit the width, and the rest below. */
export function sideBySide(results: Result[], width: number): string {
  const fitting = Math.max(1, Math.floor((width + GUTTER.length) / (NARROWEST + GUTTER.length)));
  const across = Math.min(results.length, fitting);
  const columnWidth = Math.floor((width - GUTTER.length * (across - 1)) / across);
  const columns = results.map((result) => linesOf(result, columnWidth));
  const bands: string[] = [];
  while (columns.length > 0) bands.push(bandOf(columns.splice(0, across), columnWidth));
  return bands.join("\n\n");
}

function linesOf({ agent, stopReason, durationMs, text, error }: Result, width: number): string[] {
  const heading = `${agent}: ${error?.code ?? stopReason} in ${seconds(durationMs)}`;
  const whole = [heading, "─".repeat(width), text.trim(), error?.message].filter(Boolean).join("\n");
  return wrapAnsi(plain(whole).replaceAll("\t", "  "), width, { hard: true, trim: false }).split("\n");
}

function bandOf(columns: string[][], width: number): string {
  const pad = (line = "") => line + " ".repeat(Math.max(0, width - stringWidth(line)));
  const height = Math.max(...columns.map((lines) => lines.length));
  const rowAt = (row: number) => columns.map((lines) => pad(lines[row])).join(GUTTER);
  return Array.from({ length: height }, (_, row) => rowAt(row).trimEnd()).join("\n");
}
