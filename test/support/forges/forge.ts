import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { scratch } from "../gateway.ts";
import { GIT_VARIABLES, gitIn, writeFiles } from "../servers/git-server.ts";

/*
 * One repository on a forge, as its people use it. gitea.ts, github.ts and gitlab.ts each make a project with the
 * members below. `dev` and `colleague` may write, `guest` may only read, and the gateway acts as `bot`, who may write.
 * A subject is `{kind: "issue" | "pull", number}`, and `by` is a user's name.
 *
 *   type, origin, path, token      `origin + path` is the git URL, and the API is where that forge has it
 *   dir, pushUrl                   the bare repository, which starts empty, and where a person pushes to it
 *   weakToken()                    `{token, lacks}`: one of the bot's, and the name of the permission that it lacks
 *   openIssue({title, body}, by)   gives the subject
 *   editIssue(subject, body, by), addLabel(subject, label, by), isOpen(subject)
 *   comment(subject, body, by)     gives its id
 *   editComment(subject, id, body, by), deleteComment(subject, id)
 *   comments(subject)              `[{id, author, body}]`, the oldest first, without those on lines
 *   pulls()                        subjects with `title, body, draft, state, branch, base, head, author`, the oldest first
 *   openPull({branch, title}, by)  into main. It gives what `pulls` would
 *   openPullFromFork({title}, pushTo)   the guest's. It calls `pushTo(url, branch)` for the commit
 *   review(subject, {verdict: "changes" | "comment" | "approve", body, comments: [{path, line, body}]}, by)
 *   setCheck(commit, {name, state: "pending" | "failed" | "passed", output})
 *   editPull(subject, body), merge(subject), close(subject), deleteBranch(branch)
 */

/** Fills a project with these files, and puts a server in front of it that lists requests and can fail. */
export async function forgeWith(project, files) {
  const work = scratch();
  const git = async (...args) =>
    (await promisify(execFile)("git", args, { cwd: work, env: GIT_VARIABLES })).stdout.trim();
  const read = (...args) => gitIn(project.dir, "-c", "safe.directory=*", ...args);
  await git("init", "--initial-branch=main");

  /** Gives the commit's id. */
  async function commitTo(url, branch, changed, from) {
    if (from) await git("fetch", project.pushUrl, from).then(() => git("reset", "--hard", "FETCH_HEAD"));
    writeFiles(work, changed);
    await git("add", "--all");
    await git("commit", "--message", "Change some files");
    await git("push", url, `HEAD:refs/heads/${branch}`);
    return git("rev-parse", "HEAD");
  }

  await commitTo(project.pushUrl, "main", files);
  await project.filled?.();
  const front = await frontOf(project.origin);
  return {
    ...project,
    front,
    /** Its entry under `repositories`. */
    config: {
      url: front.url + project.path,
      token: project.token,
      forge: { type: project.type, app: project.app, poll: "200ms" },
    },
    commit: (branch, changed, from = branch) => commitTo(project.pushUrl, branch, changed, from),
    openPullFromFork: (wish, changed) =>
      project.openPullFromFork(wish, (url, branch) => commitTo(url, branch, changed, "main")),
    file: (branch, name) => read("show", `${branch}:${name}`),
    tip: (branch) => read("rev-parse", branch),
    branches: () => read("branch", "--format=%(refname:short)").split("\n"),
    git: read,
  };
}

async function frontOf(origin) {
  const server = createServer((request, response) => {
    const { method, url, headers } = request;
    const seen = { method, url, status: 0 };
    front.requests.push(seen);
    const fault = front.fault?.(`${method} ${url}`);
    if (fault === "down") return request.socket.destroy();
    if (fault === "hang") return;
    if (fault?.status) return response.writeHead(fault.status, fault.headers).end(fault.body);
    const onward = httpRequest(origin + url, { method, headers }, (answer) => {
      seen.status = answer.statusCode;
      if (fault === "lose the answer") return answer.resume().on("end", () => request.socket.destroy());
      answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    });
    request.pipe(onward.on("error", () => response.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  const front = {
    url: `http://127.0.0.1:${server.address().port}`,
    requests: [],
    /** Is given each request, as in `GET /path`. It may give "down", "hang", "lose the answer" or `{status, headers, body}`. */
    fault: undefined,
  };
  return front;
}
