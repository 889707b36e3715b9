import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { scratch, until } from "../support/gateway.ts";
import { freshRepository, NPM_ENV } from "../support/install.ts";
import { MODEL_KEY } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { describeOnlyUnder } from "../support/sandboxes.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { startModel } from "../support/servers/model.ts";
import { freePort } from "../support/system-programs.ts";

const PROJECT = {
  "sum.js": "exports.sum = (a, b) => a - b;\n",
  "test.js": 'require("node:assert").equal(require("./sum.js").sum(2, 3), 5);\n',
  "package.json": JSON.stringify({ name: "app", scripts: { test: "node test.js" } }),
  "package-lock.json": JSON.stringify({ name: "app", lockfileVersion: 3, packages: { "": { name: "app" } } }),
  // Otherwise npm calls its registry, even for a project with no dependencies.
  ".npmrc": "update-notifier=false\naudit=false\n",
};
const FIX = { file_path: "sum.js", instruction: "Add.", old_string: "a - b", new_string: "a + b" };

describeOnlyUnder("bubblewrap", () => {
  test("the walk-through leads from a clone to a pushed branch", { timeout: 600_000 }, async () => {
    const [remote, model, port] = [await gitServer(PROJECT), await startModel(), await freePort()];
    model.answer(
      runCommand.gemini("npm test"),
      { tool: { name: "replace", args: FIX } },
      { text: ["Fixed."] },
    );
    const values = {
      YOUR_REPOSITORY_URL: remote.url,
      YOUR_GIT_TOKEN: remote.token,
      YOUR_GEMINI_KEY: MODEL_KEY,
      2468: String(port),
    };
    const [install, ...steps] = stepsOf(readFileSync("docs/walkthrough.md", "utf8"));

    const prefix = scratch();
    await openTerminal(await freshRepository(), { ...NPM_ENV, npm_config_prefix: prefix }).run(install.code);

    const home = scratch();
    const env = {
      PATH: [join(prefix, "bin"), process.env.PATH].join(delimiter),
      HOME: home,
      ACP_GATEWAY_PORT: String(port),
      ACP_GATEWAY_URL: `http://127.0.0.1:${port}`,
      GOOGLE_GEMINI_BASE_URL: model.url,
    };
    let terminal = openTerminal(home, env);
    for (const step of steps) {
      const [code, shown] = [step.code, step.shown].map((text) => fill(text, values));
      if (step.language === "yaml") {
        writeFileSync(join(await terminal.run("pwd"), "gateway.yaml"), code);
      } else if (code.includes("acp-gateway serve")) {
        const output = terminal.leaveRunning(code);
        await until(() => expectLines(output(), shown), 60_000);
        terminal = openTerminal(home, env);
      } else {
        Object.assign(values, expectLines(await terminal.run(code), shown));
      }
    }

    expect(remote.git("show", "agents/fix-test:sum.js")).toBe("exports.sum = (a, b) => a + b;");
    expect(remote.git("log", "--format=%an <%ae>: %s", "--name-only", "main..agents/fix-test")).toBe(
      "Ben <ben@example.com>: Fix the failing test\n\nsum.js",
    );
    // The page's rule let the agent run the test, since the one `y` went to the edit.
    expect(model.requests[1]).toContain("AssertionError");
  });
});

/** The page's code blocks, each with the output that the page shows after it. */
function stepsOf(page: string) {
  const blocks = [...page.matchAll(/^```(\w*)\n(.*?)^```/gms)].map(([, language, code]) => ({
    language,
    code,
  }));
  return blocks
    .map((block, index) => ({
      ...block,
      shown: blocks[index + 1]?.language === "text" ? blocks[index + 1].code : "",
    }))
    .filter(({ language }) => language !== "text");
}

function fill(text: string, values: Record<string, string>): string {
  return text.replace(/\w+/g, (word) => (Object.hasOwn(values, word) ? values[word] : word));
}

/**
 * Each line that the page shows must be in the output, in order. `…` is any text, and columns may have any width.
 * Gives the ids that a reader would copy, by the page's names for them, such as `SESSION_ID`.
 */
function expectLines(output: string, shown: string): Record<string, string> {
  const lines = shown.split("\n").filter(Boolean);
  const patterns = lines.map((line) =>
    line
      .replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")
      .replace(/ +/g, " +")
      .replaceAll("…", ".*")
      .replace(/\b[A-Z]+_ID\b/g, "(?<$&>\\S+)"),
  );
  const pattern = new RegExp(patterns.map((line) => `^${line}$`).join("[^]*?"), "m");
  expect(output).toMatch(pattern);
  return { ...pattern.exec(output).groups };
}

/** A shell that keeps its folder and its exported variables from one block to the next. Its user types one `y`. */
function openTerminal(cwd: string, env: Record<string, string>) {
  const state = join(scratch(), "state");
  writeFileSync(state, "");
  const start = (code: string, options = {}) =>
    execa("bash", ["-ec", `. "$0"; cd "$PWD"; exec 2>&1\n${code}\nexport -p > "$0"`, state], {
      cwd,
      env,
      extendEnv: false,
      input: "y\n",
      ...options,
    });
  return {
    run: async (code: string) => (await start(code)).stdout,
    /** Until the test ends, with Ctrl-C. Gives a function that reads its output so far. */
    leaveRunning(code: string) {
      const shell = start(code, { detached: true, reject: false });
      let output = "";
      shell.stdout.on("data", (chunk) => {
        output += chunk;
      });
      onTestFinished(async () => {
        if (shell.exitCode === null) process.kill(-shell.pid, "SIGINT");
        await shell;
      });
      return () => output;
    },
  };
}
