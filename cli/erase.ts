import { createInterface } from "node:readline/promises";
import { Command } from "commander";
import type { Erased } from "../client/users.ts";
import { callGateway, peopleAt, type RemoteFlags, urlOption } from "./remote.ts";
import { oneLine } from "./terminal.ts";

export const eraseCommand = new Command("erase")
  .description("as an admin, erase a user's sessions, runs, tokens, homes and own workspace for good")
  .argument("<name>", "the user, such as ci or oidc:SUBJECT")
  .option("-y, --yes", "do not ask first at a terminal")
  .addOption(urlOption())
  .option("--json", "print JSON")
  .action(async (name: string, { url, yes, json }: RemoteFlags & { yes?: boolean }) => {
    if (!yes && process.stdin.isTTY) await confirm((await peopleAt(url))(name));
    const path = `/v2/users/${encodeURIComponent(name)}/data`;
    const erased = await callGateway<Erased>(url, path, { method: "DELETE", signal: null });
    console.log(json ? JSON.stringify(erased, null, 2) : describe(name, erased).map(oneLine).join("\n"));
  });

async function confirm(person: string): Promise<void> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal
    .question(`Erase all sessions and files of ${oneLine(person)}? This cannot be undone. [y/N] `)
    .finally(() => terminal.close());
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error("Nothing was erased.");
}

function describe(name: string, { sessions, runs, tokens, removed, kept, hasConfigToken }: Erased): string[] {
  const counts = Object.entries({ session: sessions, run: runs, token: tokens }).map(
    ([thing, count]) => `${count} ${thing}${count === 1 ? "" : "s"}`,
  );
  return [
    `Erased ${name}: ${counts.join(", ")}. The audit and usage stay.`,
    ...removed.map((folder) => `Removed ${folder}`),
    ...kept.map(({ path, reason }) => `Kept ${path}: ${reason}`),
    ...(hasConfigToken
      ? ["Their token in the config still works. Remove it from auth.tokens, and reload."]
      : []),
  ];
}
