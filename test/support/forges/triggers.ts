import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { PROJECT } from "../checkouts.ts";
import { scratch, scripted, until } from "../gateway.ts";
import { sharedGateway } from "../shared-gateway.ts";
import { forgeWith } from "./forge.ts";
import { giteaProject, hasGitea } from "./gitea.ts";
import { githubProject } from "./github.ts";
import { gitlabProject } from "./gitlab.ts";

const PROJECTS = {
  "real Gitea": giteaProject,
  "a stub of GitHub": githubProject,
  "a stub of GitLab": gitlabProject,
};
/** A whole round, with a dead node's recovery, on a machine that other tests keep busy. */
const ROUND_TIMEOUT = 50_000;
/** Each user's token is their name. The runs of the triggers are `robot`'s. */
const TOKENS = [{ name: "ops", admin: true }, { name: "robot" }, { name: "member" }].map((user) => ({
  ...user,
  token: user.name,
}));

/** Runs the same tests on each forge. `define` is given the function that makes a project there. */
export function onEachForge(define) {
  for (const [name, newProject] of Object.entries(PROJECTS))
    describe.skipIf(newProject === giteaProject && !hasGitea)(`on ${name}`, () => define(newProject));
}

/** An agent that keeps each prompt, and then runs the script that the test has given it last. */
export function shellAgent() {
  const folder = scratch();
  mkdirSync(join(folder, "prompts"));
  const agent = {
    config: scripted({
      env: { ON_PROMPT: `cat > ${folder}/prompts/$(date +%s%N); sh -ec "$(cat ${folder}/script)"` },
    }),
    does: (script) => writeFileSync(join(folder, "script"), script),
    /** As `does`, but it first waits until the result is called. */
    doesLater(script) {
      const gate = join(scratch(), "go");
      agent.does(`until [ -e ${gate} ] || [ ! -d ${folder} ]; do sleep 0.02; done; ${script}`);
      return () => writeFileSync(gate, "");
    },
    prompts: () =>
      readdirSync(join(folder, "prompts"))
        .sort()
        .map((name) => readFileSync(join(folder, "prompts", name), "utf8")),
    /** Waits for its prompt of this number, from 1. */
    prompt: (number) =>
      until(() => agent.prompts()[number - 1] || Promise.reject(new Error(`Prompt ${number} has not come.`))),
  };
  agent.does("echo work >> work.txt; echo I have done it.");
  return agent;
}

/** A gateway whose repository `app` is this project. With `triggers: null` it has none. */
export async function withForge(
  project,
  { start = sharedGateway, files = PROJECT, app = {}, triggers = {}, before, ...rest } = {},
) {
  const forge = await forgeWith(await project, files);
  const agent = shellAgent();
  await before?.(forge);
  const base = {
    auth: { tokens: TOKENS },
    agents: { scripted: agent.config },
    timeouts: { sweep: "50ms" },
    ...rest,
  };
  const gateway = await start(base);
  const repository = {
    ...forge.config,
    triggers: triggers ? { user: gateway.nameOf("robot"), ...triggers } : undefined,
    ...app,
  };
  const config = {
    ...base,
    repositories: { app: { ...repository, forge: { ...forge.config.forge, ...app.forge } } },
  };
  expect(await gateway.reload(config)).toMatchObject({ msg: "config reloaded" });
  const since = new Date().toISOString();
  const read = async (path, token = "robot") => (await gateway.fetch(path, { token })).json();
  const listings = () => forge.front.requests.filter(({ url }) => /\/issues\?(?!.*\bpage=[2-9])/.test(url));

  const world = {
    ...{ forge, agent, gateway, config, read },
    runs: async () => (await read("/v2/runs")).runs.reverse(),
    audit: async (event) => (await read(`/v2/audit?event=${event}&since=${since}`, "ops")).records.reverse(),
    /** Waits until a whole poll has begun and ended. */
    async polled() {
      const count = listings().length;
      await until(() => expect(listings().length).toBeGreaterThan(count + 2));
    },
    replies: async (subject) => (await forge.comments(subject)).filter(({ author }) => author === "bot"),
    /** Waits until the gateway has this many comments there, and the last one matches. Gives that one's text. */
    reply: (subject, count, pattern) =>
      until(async () => {
        const replies = await world.replies(subject);
        expect(replies.map(({ body }) => body)).toEqual([
          ...Array(count - 1).fill(expect.anything()),
          expect.stringMatching(pattern),
        ]);
        return replies.at(-1).body;
      }, ROUND_TIMEOUT),
    /** An issue that mentions the gateway, and the pull request that comes of it. */
    async firstRound() {
      const issue = await forge.openIssue({ title: "Add the work", body: "@bot please add it" }, "dev");
      await world.reply(issue, 1, /Done.*Pushed/);
      return { issue, pull: (await forge.pulls()).at(-1) };
    },
  };
  // Until the forge has answered the first poll, that one could still find what the test does next.
  if (triggers) await until(() => expect(listings().filter(({ status }) => status > 0)).not.toEqual([]));
  return world;
}

/** Waits until a forge that keeps whole seconds gives a later time than now, by more than this many. */
export function secondsPassed(count = 0) {
  const second = Math.floor(Date.now() / 1000) + count;
  return until(() => expect(Math.floor(Date.now() / 1000)).toBeGreaterThan(second));
}
