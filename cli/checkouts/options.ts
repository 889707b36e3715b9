import { type Command, InvalidArgumentError, Option } from "commander";

/** Adds the flags of a command that opens sessions. */
export function checkoutOptions(
  command: Command,
  repository = new Option("--repository <name>", "work in a private checkout of this repository"),
): Command {
  return command
    .addOption(repository)
    .option("--ref <ref>", "the branch, tag or commit to check out (default: the default branch)")
    .hook("preAction", () => {
      const { repository, ref } = command.opts();
      if (ref !== undefined && repository === undefined) command.error("error: --ref needs --repository");
    });
}

export function turnOption(description: string): Option {
  return countOption("--turn <number>", description, "Turns count from 1.");
}

export function countOption(
  flags: string,
  description: string,
  refusal = "Write a whole number from 1.",
): Option {
  return new Option(flags, description).argParser((text) => {
    if (/^[1-9]\d*$/.test(text)) return Number(text);
    throw new InvalidArgumentError(refusal);
  });
}
