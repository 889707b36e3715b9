import { Command } from "commander";
import type { Token } from "../client/tokens.ts";
import { timeText } from "../client/wording.ts";
import { callGateway, peopleAt, type RemoteFlags, urlOption } from "./remote.ts";
import { oneLine, tableOf } from "./terminal.ts";

interface Flags extends RemoteFlags {
  user?: string;
  expiresIn?: string;
}

export const tokenCommand = new Command("token").description("make, list and revoke personal tokens");
tokenCommand
  .command("create")
  .description("make a token that acts as you, and print it once")
  .argument("<name>", "what it is for, such as laptop or ci")
  .option("--expires-in <time>", "such as 12h or 30d, up to 366d (default: 90d)")
  .option("--json", "print JSON")
  .action(create);
tokenCommand
  .command("list")
  .description("list your tokens or, as an admin, everyone's")
  .option("--user <name>", "only this user's")
  .option("--json", "print JSON")
  .action(list);
tokenCommand
  .command("revoke")
  .description("revoke tokens, and end their open streams")
  .argument("[ids...]", "ids from the list")
  .option("--user <name>", "all of this user's tokens and console sign-ins")
  .action(revoke);
for (const command of tokenCommand.commands) command.addOption(urlOption());

async function create(name: string, { url, expiresIn, json }: Flags): Promise<void> {
  const made = await callGateway<Token & { token: string }>(url, "/v2/tokens", {
    method: "POST",
    json: { name, expiresIn },
  });
  // Alone on stdout, for $(…).
  console.log(json ? JSON.stringify(made, null, 2) : made.token);
  if (!json)
    console.error(`Copy it now: it is not shown again. Id ${made.id}, expires ${timeText(made.expiresAt)}.`);
}

async function list(flags: Flags): Promise<void> {
  const tokens = await tokensAt(flags);
  const spell = await peopleAt(flags.url);
  const rows = tokens.map(({ id, user, name, expiresAt, lastUsedAt }) => {
    return [id, spell(user), name, timeText(expiresAt), lastUsedAt ? timeText(lastUsedAt) : "never"];
  });
  if (flags.json) console.log(JSON.stringify({ tokens }, null, 2));
  else if (rows.length === 0) console.log("No tokens. Make one with: acp-gateway token create NAME");
  else console.log(tableOf([["ID", "USER", "NAME", "EXPIRES", "LAST USED"], ...rows]));
}

async function revoke(named: string[], flags: Flags): Promise<void> {
  const { url, user } = flags;
  if (named.length > 0 === Boolean(user)) throw new Error("Give either the ids of tokens, or --user.");
  const ids = user ? (await tokensAt(flags)).map(({ id }) => id) : named;
  if (ids.length === 0)
    throw new Error(
      `You can see no token of ${oneLine(user ?? "")}. Check the name in: acp-gateway token list`,
    );
  for (const id of ids) {
    await callGateway(url, `/v2/tokens/${encodeURIComponent(id)}`, { method: "DELETE" });
    console.log(`Revoked ${oneLine(id)}.`);
  }
}

async function tokensAt({ url, user }: Flags): Promise<Token[]> {
  return (await callGateway<{ tokens: Token[] }>(url, "/v2/tokens", { query: { user } })).tokens;
}
