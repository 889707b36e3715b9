import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { runCommand as cli } from "../support/clients/command.ts";
import { forgeWith } from "../support/forges/forge.ts";
import { giteaProject, hasGitea } from "../support/forges/gitea.ts";
import { serve, until } from "../support/gateway.ts";
import { realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { startModel } from "../support/servers/model.ts";

const PROJECT = {
  "sum.js": "exports.sum = (a, b) => a - b;\n",
  "test.js": 'require("node:assert").equal(require("./sum.js").sum(2, 3), 5);\n',
  "package.json": '{ "name": "app", "scripts": { "test": "node test.js" } }\n',
};
const sum = (body) => `echo 'exports.sum = (a, b) => ${body};' > sum.js`;

test.skipIf(!hasGitea)(
  "with the README's config and no webhook, Claude takes an issue on Gitea through its rounds to a merge",
  async () => {
    const readme = parse(
      /```yaml\n(.*?)```/s.exec(readFileSync(new URL("../../README.md", import.meta.url), "utf8"))[1],
    );
    const [model, forge] = [await startModel(), await forgeWith(await giteaProject(), PROJECT)];
    readme.repositories.app.url = forge.config.url;
    // The default of a minute would only make the test wait.
    readme.repositories.app.forge.poll = "1s";
    const gateway = await serve(
      { ...readme, agents: { claude: realAgents(model).claude }, sandbox: "auto", timeouts: { start: "2m" } },
      { env: { GIT_TOKEN: forge.token, MY_TOKEN: "me", BOT_TOKEN: "bot" } },
    );
    /** The model runs the command once `cause` has happened. Gives the gateway's comment, and what the model was told. */
    async function round(subject, command, cause) {
      const replies = async () => (await forge.comments(subject)).filter(({ author }) => author === "bot");
      const [earlier, asked] = [(await replies()).length, model.requests.length];
      model.answer(runCommand.claude(command), { text: [`The end of round ${asked / 2}.`] });
      await cause();
      await until(async () => expect((await replies())[earlier]?.body).toMatch(/^\*\*(?!Taken)/), 90_000);
      const { body } = (await replies())[earlier];
      expect(body).toMatch(new RegExp(`^\\*\\*Done.*> The end of round ${asked / 2}\\.`, "s"));
      return { body, told: model.requests[asked] };
    }

    const issue = await forge.openIssue({ title: "sum subtracts", body: "sum(2, 3) gives -1." }, "guest");
    await round(issue, sum("a + b"), () => forge.comment(issue, "@bot fix this", "dev"));
    const [pull] = await forge.pulls();
    const { branch } = pull;
    expect(pull.body).toMatch(
      /Agent:\*\* `claude`\n.*Model:\*\* `claude.*Verify:\*\* passed.*refused:\*\* none.*reached:\*\* none.*Cost:\*\* \$0\.\d+.*Session/s,
    );

    const review = {
      verdict: "changes",
      body: "Nearly",
      comments: [{ path: "sum.js", line: 1, body: "Put b first" }],
    };
    expect((await round(pull, sum("b + a"), () => forge.review(pull, review, "colleague"))).told).toMatch(
      /line 1 of .{2}sum\.js.*Put b first/,
    );
    const pulling = `git fetch origin && git merge origin/${branch} && cat NOTES`;
    await round(pull, pulling, () => forge.commit(branch, { NOTES: "From a colleague\n" }));
    expect(model.requests.at(-1)).toContain("From a colleague");

    await gateway.restart();
    const failure = { name: "style", state: "failed", output: "sum.js: use Number()" };
    const { told } = await round(pull, sum("Number(b) + a"), () =>
      forge.setCheck(forge.tip(branch), failure),
    );
    expect(told).toMatch(/fix this.*Put b first.*use Number/);
    expect(told).not.toContain("<transcript>");
    const resolving = `git fetch origin; git merge origin/main; ${sum("Number(b) + a + 0")}; git add sum.js`;
    await round(pull, resolving, () =>
      forge.commit("main", { "sum.js": "exports.sum = (a, b) => a - b + 0;\n" }),
    );

    await forge.merge(pull);
    expect([forge.file("main", "sum.js"), forge.file("main", "NOTES")]).toEqual([
      "exports.sum = (a, b) => Number(b) + a + 0;",
      "From a colleague",
    ]);
    const read = async (path) => (await gateway.fetch(path, { token: "me" })).json();
    expect((await read("/v2/sessions")).sessions).toMatchObject([{ turns: 5 }]);
    const [{ usd }] = (await read("/v2/usage?groupBy=repository")).rows;
    expect(usd).toBeGreaterThan(0);
    await until(async () =>
      expect((await read("/v2/usage/pull-requests")).agents).toEqual([
        { agent: "claude", opened: 1, merged: 1, usd, usdPerMerged: usd },
      ]),
    );
    const { stdout } = await cli(["usage"], gateway.folder, {
      ACP_GATEWAY_URL: gateway.url,
      ACP_GATEWAY_TOKEN: "me",
    });
    expect(stdout).toMatch(/pulls\/2 +claude +merged +\$0\.\d+/);
    expect([gateway.stderr, ...model.requests].filter((text) => text.includes(forge.token))).toEqual([]);
  },
  400_000,
);
