import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { scratch } from "../gateway.ts";

export const GIT_VARIABLES = {
  PATH: process.env.PATH,
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_AUTHOR_NAME: "Test",
  GIT_AUTHOR_EMAIL: "test@example.com",
  GIT_COMMITTER_NAME: "Test",
  GIT_COMMITTER_EMAIL: "test@example.com",
};

/** Runs git in a folder, with none of this machine's settings, and gives its output. */
export function gitIn(cwd, ...args) {
  return execFileSync("git", args, { cwd, env: GIT_VARIABLES, encoding: "utf8", stdio: "pipe" }).trimEnd();
}

/** Writes files below a folder. `null` removes one. */
export function writeFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    const file = join(folder, name);
    mkdirSync(dirname(file), { recursive: true });
    if (content === null) rmSync(file);
    else writeFileSync(file, content);
  }
}

/**
 * The repository `app` behind git's smart HTTP and the LFS API, on loopback or `host`, until the test ends. It wants its
 * token as the password of Basic authentication, as GitHub and GitLab do. With no files, the repository is empty.
 */
export async function gitServer(files = {}, host = "127.0.0.1") {
  const root = scratch();
  const server = createServer(async (request, response) => {
    const login = Buffer.from(
      request.headers.authorization?.replace(/^Basic /, "") ?? "",
      "base64",
    ).toString();
    if (!login.endsWith(`:${remote.token}`) && !request.url.startsWith("/public"))
      return response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    remote.requests.push(`${request.method} ${request.url}`);
    if (request.url.includes(remote.holds)) await remote.hold;
    if (request.url.includes("/info/lfs/")) serveLfs(remote.largeFiles, request, response);
    else runBackend(root, request, response);
  });
  await once(server.listen(0, host), "listening");

  function addRepository(name, files) {
    const [dir, work] = [join(root, `${name}.git`), join(root, `${name}-work`)];
    gitIn(root, "init", "--bare", "--initial-branch=main", dir);
    gitIn(root, "init", "--initial-branch=main", work);
    const repository = {
      url: `http://${host}:${server.address().port}/${name}.git`,
      /** The bare repository. */
      dir,
      /** The clone in which `commit` works. */
      work,
      git: (...args) => gitIn(dir, ...args),
      /** Commits on top of the last call's commit, and gives the new one's id. */
      commit(changed, branch = "main") {
        writeFiles(work, changed);
        gitIn(work, "add", "--all", "--force");
        gitIn(work, "commit", "--allow-empty", "--message", "Change some files");
        gitIn(work, "push", dir, `HEAD:refs/heads/${branch}`);
        return gitIn(work, "rev-parse", "HEAD");
      },
      /** The same on top of a branch, whoever pushed to it last. */
      commitOnto(branch, changed) {
        gitIn(work, "fetch", dir, branch);
        gitIn(work, "reset", "--hard", "FETCH_HEAD");
        return repository.commit(changed, branch);
      },
      /** Commits a submodule in the folder `path`, at the tip of another repository. */
      pin(path, other, url = other.url) {
        mkdirSync(join(work, path), { recursive: true });
        gitIn(
          work,
          "update-index",
          "--add",
          "--cacheinfo",
          `160000,${other.git("rev-parse", "main")},${path}`,
        );
        for (const [key, value] of Object.entries({ path, url }))
          gitIn(work, "config", "--file", ".gitmodules", `submodule.${path}.${key}`, value);
        return repository.commit({});
      },
    };
    if (Object.keys(files).length > 0) repository.commit(files);
    return repository;
  }

  const remote = {
    ...addRepository("app", files),
    /** Another on the same host. It needs the same token, unless its name starts with `public`. */
    addRepository,
    token: `git-token-${randomUUID()}`,
    /** Those that had the token, such as `POST /app.git/git-receive-pack`. */
    requests: [],
    /** The LFS server's contents, by their SHA-256. */
    largeFiles: new Map(),
    /** Set it to a promise, and requests wait for that. */
    hold: undefined,
    /** Only those requests wait whose URL has this, such as `receive-pack`. */
    holds: "",
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
  onTestFinished(remote.close);
  return remote;
}

/** The batch API, and its basic transfers. */
async function serveLfs(files, request, response) {
  const body = Buffer.concat(await request.toArray());
  const [, base, name] = /^(.*)\/(\w+)$/.exec(request.url);
  if (request.method === "PUT") files.set(name, body);
  if (name !== "batch") return response.end(request.method === "GET" ? files.get(name) : undefined);
  const { operation, objects } = JSON.parse(body);
  const answers = objects.map(({ oid, size }) => {
    const actions = { [operation]: { href: `http://${request.headers.host}${base}/${oid}` } };
    if (operation === "upload") return { oid, size, ...(!files.has(oid) && { actions }) };
    return {
      oid,
      size,
      ...(files.has(oid) ? { actions } : { error: { code: 404, message: "No such object" } }),
    };
  });
  response
    .writeHead(200, { "content-type": "application/vnd.git-lfs+json" })
    .end(JSON.stringify({ objects: answers }));
}

/** `git http-backend` is a CGI program: it prints headers, an empty line, and the body. */
async function runBackend(root, request, response) {
  const { pathname, search } = new URL(request.url, "http://localhost");
  const env = {
    ...GIT_VARIABLES,
    GIT_PROJECT_ROOT: root,
    GIT_HTTP_EXPORT_ALL: "1",
    REMOTE_USER: "tester",
    REQUEST_METHOD: request.method,
    PATH_INFO: pathname,
    QUERY_STRING: search.slice(1),
    CONTENT_TYPE: request.headers["content-type"],
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
    GIT_PROTOCOL: request.headers["git-protocol"],
  };
  const backend = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "ignore"] });
  response.on("close", () => backend.kill());
  request.pipe(backend.stdin.on("error", () => {}));
  const output = Buffer.concat(await backend.stdout.toArray());
  const end = output.indexOf("\r\n\r\n");
  if (end < 0) return response.destroy();
  const lines = output.toString("latin1", 0, end).split("\r\n");
  const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
  response.writeHead(Number.parseInt(Status, 10), headers).end(output.subarray(end + 4));
}
