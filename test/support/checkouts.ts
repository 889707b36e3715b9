import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { connect, script } from "./clients/client.ts";
import { gitIn, gitServer } from "./servers/git-server.ts";
import { sharedGateway } from "./shared-gateway.ts";

export const PROJECT = { "a.txt": "one\ntwo\n", "src/b.txt": "bee\n", ".gitignore": "build/\n" };

/** A gateway with the repository `app`, on a git server of the test's own, and a client. */
export async function withRepository({ files = PROJECT, app = {}, start = sharedGateway, ...config } = {}) {
  const remote = await gitServer(files);
  const repositories = { app: { url: remote.url, token: remote.token, ...app } };
  const gateway = await start({ repositories, ...config });
  return { remote, gateway, repositories, ...(await checkoutClient(gateway, config.auth?.tokens[0].token)) };
}

export async function checkoutClient(gateway, token = gateway.token) {
  const client = await connect(gateway, { token, hello: { _meta: { "acp-gateway": { extensions: true } } } });
  const open = async (checkout = {}, params = {}) => {
    const _meta = { "acp-gateway": { checkout: { repository: "app", ...checkout } } };
    return sessionOn(
      gateway,
      client,
      await client.call("session/new", { cwd: "/", mcpServers: [], _meta, ...params }),
      token,
    );
  };
  return { client, open };
}

/** The session that this answer describes, with its routes. Each gives the body, or the problem's. */
export function sessionOn(gateway, client, answer, token = gateway.token) {
  const { sessionId: id } = answer;
  const { cwd, checkout } = answer._meta["acp-gateway"];
  const fetch = (path, init) => gateway.fetch(`/v2/sessions/${id}${path}`, { token, ...init });
  const json = async (path, init) => (await fetch(path, init)).json();
  return {
    id,
    cwd,
    checkout,
    fetch,
    json,
    /** One turn, in which the agent runs a command in the session's folder. Gives its output. */
    async shell(command) {
      const { text, stopReason } = await client.prompt(id, script(["shell", command, cwd]));
      expect(stopReason).toBe("end_turn");
      return text;
    },
    read: (name) => readFileSync(join(cwd, name), "utf8"),
    git: (...args) => gitIn(cwd, ...args),
    changes: (query = "") => json(`/changes${query}`),
    /** Such as "added a.txt". */
    changed: async (query = "") => {
      const answer = await json(`/changes${query}`);
      return answer.files?.map(({ status, path }) => `${status} ${path}`) ?? answer;
    },
    patch: async (query = "") =>
      Buffer.from(
        await (await fetch(`/changes${query}`, { headers: { accept: "text/x-diff" } })).arrayBuffer(),
      ),
    undo: (body = {}) => json("/undo", { json: body }),
    redo: () => json("/undo", { json: { redo: true } }),
    push: (body = {}) => json("/push", { json: body }),
    verify: async () => (await json("/verify", { method: "POST" })).verify,
    upload: (name, body) => fetch(`/files/${name}`, { method: "PUT", body }),
  };
}

/** Every name, type, executable bit, link target and checksum in a folder. */
export function contentsOf(cwd) {
  const find = "find . -path ./.git -prune -o";
  const command = `${find} -type l -printf '%p -> %l\\n' -o -type f -perm -100 -printf '%p x\\n'; ${find} -type f -exec cksum {} +`;
  return execFileSync("sh", ["-c", command], { cwd, encoding: "latin1" }).split("\n").sort();
}

/** What a forge shows for a pull request from this branch, in the form of `comparable`. */
export function forgeDiff({ dir }, branch, base = "main") {
  return comparable(
    execFileSync("git", ["diff", "--binary", `${base}...${branch}`], {
      cwd: dir,
      env: { PATH: process.env.PATH },
    }),
  );
}

/** A patch as text. Git shortens ids by how many objects a repository has, so they are cut to one length. */
export function comparable(patch) {
  return patch.toString("latin1").replace(/^index (\w{7})\w*\.\.(\w{7})\w*/gm, "index $1..$2");
}

/** Pushes what a review shows, and checks that the forge then shows the same. Gives the reviewed changes and the branch. */
export async function reviewAndPush(remote, session, wish = {}) {
  const [changes, patch] = [await session.changes(), await session.patch()];
  const pushed = await session.push({ tree: changes.tree, ...wish });
  expect(pushed).toEqual({ branch: expect.any(String), commit: expect.any(String) });
  expect(forgeDiff(remote, pushed.branch)).toBe(comparable(patch));
  return { ...changes, ...pushed, paths: changes.files.map(({ path }) => path) };
}
