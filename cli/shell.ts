import { Command } from "commander";
import { STDERR } from "../client/channel/channel.ts";
import type { OpenChannel } from "../client/channel/open.ts";
import { ignore } from "../src/async/waiting.ts";
import { messageOf } from "../src/rpc/errors.ts";
import { openSessionChannel, sendAll, untilReady } from "./channel.ts";
import { urlOption } from "./remote.ts";
import { plain } from "./terminal.ts";

/** As ssh's, so that a script can tell it from the usual statuses of a command. */
const OWN_FAILURE = 255;
const BROKEN_PIPE = 141;
/**
 * Undoes what a full-screen program that was cut off leaves set: the other screen, mouse and focus reports, bracketed
 * paste, the cursor keys' mode, a hidden cursor and colours.
 */
const RESET_MODES = "\x1b[?1047;1000;1002;1003;1004;1006;2004;1l\x1b[?25h\x1b[0m\r\n";

export const shellCommand = new Command("shell")
  .description("open a shell in a session's environment, or run the commands that are piped in")
  .argument("<session>", "the session's id")
  .addOption(urlOption())
  .action(async (id: string, { url }: { url: string }) => {
    const { stdin, stdout, stderr } = process;
    const channel = openSessionChannel(url, id, "shell", {
      query: stdin.isTTY ? windowSize() : {},
      onData(bytes, done, stream) {
        const shown = stdin.isTTY && stdout.isTTY ? keepColumn(bytes) : bytes;
        (stream === STDERR ? stderr : stdout).write(shown, () => done());
      },
    });
    stdout.on("error", () => process.exit(BROKEN_PIPE));
    try {
      await untilReady(channel);
      sendAll(stdin, channel).catch(ignore);
      process.exitCode = (await (stdin.isTTY ? onTerminal(channel) : channel.done)).status;
    } catch (error) {
      console.error(plain(messageOf(error)));
      process.exitCode = OWN_FAILURE;
    } finally {
      channel.close();
      stdin.destroy();
    }
  });

/** Gives every key to the remote terminal, until the shell ends. */
async function onTerminal(channel: OpenChannel): OpenChannel["done"] {
  const { stdin, stdout } = process;
  const resize = () => channel.send({ type: "resize", ...windowSize() });
  stdout.on("resize", resize);
  // The window may have changed while the session woke.
  resize();
  for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, channel.close);
  stdin.setRawMode(true);
  try {
    return await channel.done;
  } catch (error) {
    if (stdout.isTTY) stdout.write(RESET_MODES);
    throw error;
  } finally {
    stdin.setRawMode(false);
  }
}

/**
 * Node's raw mode still adds a carriage return to each line feed, while an editor sends a bare one to move straight
 * down. The sequence "index" makes the same move, and is left alone.
 */
function keepColumn(bytes: Uint8Array): Buffer {
  return Buffer.from(
    Buffer.from(bytes)
      .toString("latin1")
      .replace(/(?<!\r)\n/g, "\x1bD"),
    "latin1",
  );
}

function windowSize(): { columns: number; rows: number } {
  const { columns, rows } = process.stdout.isTTY ? process.stdout : process.stderr;
  return { columns: columns || 80, rows: rows || 24 };
}
