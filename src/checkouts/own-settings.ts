import { readFile } from "node:fs/promises";
import path from "node:path";
import { absolute } from "../config/resolve.ts";
import { onHost } from "../environments/run.ts";
import { parseEntries } from "../launch/git/config-file.ts";
import { identityOf } from "../launch/git/identity.ts";
import { ownGitFolder } from "../launch/git/own-settings.ts";
import type { User } from "../users/user.ts";
import type { CheckoutContext } from "./context.ts";
import { runProgram } from "./programs.ts";
import { gitProgram } from "./remote/remote-git.ts";

/* A lone user's agents follow that user's own git settings, so what the gateway commits for them does too. */

const FINDS_SETTINGS = /^(HOME|XDG_CONFIG_HOME|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM))$/;

export async function authorOf(
  context: CheckoutContext,
  user: User,
): Promise<{ name: string; email: string }> {
  const own = await ownSettings(context, user);
  return identityOf({
    ...user,
    git: { name: own.get("user.name"), email: own.get("user.email"), ...user.git },
  });
}

/** The text of the user's global ignore file. */
export async function ownIgnoreRules(context: CheckoutContext, user: User): Promise<string> {
  if (!user.lone) return "";
  const file =
    (await ownSettings(context, user)).get("core.excludesfile") ?? path.join(ownGitFolder(), "ignore");
  return readFile(absolute(file, "/"), "utf8").catch(() => "");
}

async function ownSettings(context: CheckoutContext, user: User): Promise<Map<string, string>> {
  if (!user.lone) return new Map();
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => FINDS_SETTINGS.test(name)));
  const program = onHost([gitProgram(), "config", "--null", "--list"], {
    variables: env as Record<string, string>,
  });
  const { stdout } = await runProgram(context, program, { name: "Reading git's settings" });
  return new Map(parseEntries(String(stdout)));
}
