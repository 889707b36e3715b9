import { Command, Option } from "commander";
import { describeClash, type Undone } from "../client/checkouts.ts";
import { fileLines } from "./checkouts/describe.ts";
import { turnOption } from "./checkouts/options.ts";
import { callSession, urlOption } from "./remote.ts";
import { oneLine } from "./terminal.ts";

export const undoCommand = new Command("undo")
  .description("put the files of a session's checkout back as they were before a turn")
  .argument("<session>", "the session's id")
  .addOption(turnOption("the first turn to undo (default: the last)"))
  .addOption(new Option("--redo", "take back the last undo").conflicts("turn"))
  .addOption(urlOption())
  .action(async (id: string, { url, ...json }: { url: string; turn?: number; redo?: boolean }) => {
    const response = await callSession(url, id, "undo", { method: "POST", json });
    const { turn, files, clashes = [] } = (await response.json()) as Undone;
    const done = json.redo
      ? "The undo is taken back."
      : `The files are as they were before turn ${turn}. Your own changes stay, and --redo takes this back.`;
    const nothing = json.redo
      ? "No file has changed: that undo changed none, or there is none left to take back."
      : `No file has changed: turn ${turn} changed none, or is undone already. --turn names an earlier one.`;
    console.log(
      [
        ...fileLines(files),
        ...clashes.map((path) => oneLine(describeClash(path))),
        files.length + clashes.length > 0 ? done : nothing,
      ].join("\n"),
    );
  });
