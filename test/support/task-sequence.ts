import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect } from "vitest";
import { checkoutClient, comparable, contentsOf, forgeDiff, sessionOn } from "./checkouts.ts";
import { scratch } from "./gateway.ts";
import { gitIn } from "./servers/git-server.ts";

/*
 * One task, as a random list of what its agent, its owner and their colleagues do. Each has a line of `shared.txt`
 * and some files of their own, so that any change can be traced to whoever made it.
 */

const LINE_OF = { main: 1, agent: 8, branch: 15, owner: 22 };
export const START = {
  "shared.txt": Array.from({ length: 24 }, (_, line) => `line ${line + 1}\n`).join(""),
  ".gitignore": "*.gz\n",
  "mine/a.txt": "a\n",
  "mine/dir/b.txt": "b\n",
};

const file = fc.constantFrom(
  "mine/a.txt",
  "mine/notes.db",
  "mine/dir/b.txt",
  "mine/dir",
  "mine/c d.gz",
  "mine/out/é",
);
const SAVE = "git add -A; git commit -qm $TURN";
const clear = (name) => `rm -rf '${name}'; [ ! -f mine/dir ] || rm mine/dir; mkdir -p "$(dirname '${name}')"`;

/** Shell commands. `$TURN` is a word that no other turn has. */
const command = fc.oneof(
  { weight: 4, arbitrary: file.map((name) => `${clear(name)}; echo $TURN > '${name}'`) },
  file.map((name) => `${clear(name)}; printf '\\0\\r\\n%s' $TURN > '${name}'; chmod +x '${name}'`),
  file.map((name) => `rm -rf '${name}'`),
  fc.constantFrom(
    `sed -i "${LINE_OF.agent}s/.*/$TURN/" shared.txt`,
    "mkdir -p mine; ln -sfn $TURN mine/link",
  ),
  {
    weight: 2,
    arbitrary: fc.constantFrom("*.db", "out/", "dir").map((rule) => `echo '${rule}' >> .gitignore`),
  },
  fc.constantFrom(
    "rm -f .gitignore",
    "git add -f mine",
    "git rm -rq --cached mine/dir",
    "[ -e .git/MERGE_HEAD ] || git stash -q -- mine",

    // With an open merge, git would forget that, and the agent itself would have made main's work its own.
    "[ -e .git/MERGE_HEAD ] || git checkout -qb $TURN",
  ),
  { weight: 3, arbitrary: fc.constant(SAVE) },
  fc.constant(
    '[ -z "$(git branch -r --contains HEAD origin/main)" ] && git add -A && git commit -q --amend -m $TURN',
  ),
  {
    weight: 5,
    arbitrary: fc.constantFrom(
      `${SAVE}; git pull -q --no-rebase --no-edit origin main || git merge --abort`,
      `${SAVE}; git pull -q --rebase origin main || git rebase --abort`,
      `${SAVE}; git pull -q --no-rebase --no-edit origin $BRANCH || git merge --abort`,
      `${SAVE}; git pull -q --no-rebase --no-ff --no-commit origin main`,
      "git pull -q --rebase --autostash origin main",
    ),
  },
);

/** In milliseconds after the request. Most steps have no kill. */
const killAfter = fc
  .integer({ min: 0, max: 11 })
  .chain((roll) => (roll === 5 ? fc.nat(400) : fc.constant(undefined)));
const step = fc.oneof(
  {
    weight: 8,
    arbitrary: fc.record({
      type: fc.constant("turn"),
      commands: fc.array(command, { minLength: 1, maxLength: 3 }),
    }),
  },
  {
    weight: 4,
    arbitrary: fc.record({
      type: fc.constant("colleague"),
      to: fc.constantFrom("main", "branch"),
      isIgnored: fc.boolean(),
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({
      type: fc.constant("upload"),
      name: fc.constantFrom("uploads/x", "shared.txt", "mine/a.txt"),
    }),
  },
  {
    weight: 3,
    arbitrary: fc.record({ type: fc.constant("undo"), back: fc.nat(2), andRedo: fc.boolean(), killAfter }),
  },
  fc.record({ type: fc.constant("redo") }),
  { weight: 3, arbitrary: fc.record({ type: fc.constant("push"), killAfter }) },
);
export const steps = fc.array(step, { minLength: 3, maxLength: 8, size: "max" });

/** Plays sequences on one gateway and remote, and throws where git disagrees with the gateway. */
export class TaskPlayer {
  /** How often each thing happened. */
  tally = {};

  constructor(gateway, remote) {
    this.gateway = gateway;
    this.remote = remote;
    this.root = remote.git("rev-parse", "main");
  }

  async play(sequence) {
    this.connection ??= await checkoutClient(this.gateway);
    this.remote.git("update-ref", "refs/heads/main", this.root);
    this.session = await this.connection.open();
    this.branch = this.session.checkout.branch;
    Object.assign(this, {
      turns: 0,
      edits: 0,
      undos: [],
      undone: new Set(),
      published: new Set(),
      theirs: {},
      uploaded: undefined,
    });
    await this.turn({ commands: ["echo $TURN > mine/first"] });
    for (const each of [...sequence, { type: "push" }]) await this[each.type](each);
    await this.session.fetch("", { method: "DELETE" });
    this.remote.git("update-ref", "-d", `refs/heads/${this.branch}`);
    this.count("sequences");
  }

  async turn({ commands }) {
    this.undos = [];
    const variables = `TURN=turn-${++this.turns} BRANCH=${this.branch}`;
    await this.session.shell(`${variables}; { ${commands.join("\n")}\n} > /dev/null 2>&1; true`);
    this.count("turns");
  }

  colleague({ to, isIgnored }) {
    const { remote } = this;
    const branch = to === "main" ? to : this.branch;
    if (!remote.git("for-each-ref", `refs/heads/${branch}`)) return;
    const shared = `${remote.git("show", `${branch}:shared.txt`)}\n`;
    const [text, name] = [`${to}-${++this.edits}`, `theirs/${to}${isIgnored ? ".gz" : ".txt"}`];
    remote.commitOnto(branch, { [name]: text, "shared.txt": withLine(shared, LINE_OF[to], text) });
    Object.assign(this.theirs, { [name]: text, [to]: text });
    this.count(`pushes to ${to} by colleagues`);
  }

  async upload({ name }) {
    const text = `owner-${++this.edits}`;
    const body =
      name === "shared.txt"
        ? withLine(readFileSync(join(this.session.cwd, name), "utf8"), LINE_OF.owner, text)
        : text;
    expect((await this.session.upload(name, body)).status).toBe(204);
    if (name === "uploads/x") this.uploaded = text;
    this.count("uploads");
  }

  async undo({ back, andRedo, killAfter }) {
    const turn = Math.max(1, this.turns - back);
    const live = Array.from({ length: this.turns - turn + 1 }, (_, index) => turn + index).filter(
      (each) => !this.undone.has(each),
    );
    const before = this.state();
    const upload = join(this.session.cwd, "uploads/x");
    const uploaded = () => existsSync(upload) && readFileSync(upload, "utf8");
    // A turn's pull may have brought the upload back from the branch, which an undo then takes away again.
    const wasUploaded = uploaded() === this.uploaded && this.published.size === 0;
    expect(await this.sendThroughKill(() => this.session.undo({ turn }), killAfter)).toMatchObject({ turn });
    if (wasUploaded) expect(uploaded()).toBe(this.uploaded);
    if (live.length === 0) return expect(this.state()).toEqual(before);
    this.undos.push(live);
    for (const each of live) this.undone.add(each);
    this.count("undos");
    if (!andRedo) return;
    // A redo that is sent twice is two redos, so only the last on the stack is cut.
    await this.redo({ killAfter: this.undos.length === 1 ? killAfter : undefined });
    expect(this.state()).toEqual(before);
    this.count("undos with a redo at once");
  }

  async redo({ killAfter }) {
    if (this.undos.length === 0) return;
    expect(await this.sendThroughKill(() => this.session.redo(), killAfter)).toHaveProperty("turn");
    for (const each of this.undos.pop()) this.undone.delete(each);
    this.count("redos");
  }

  async push({ killAfter }) {
    const { remote, session, branch } = this;
    const [changes, patch] = [await session.changes(), comparable(await session.patch())];
    expect(changes.leftOut, changes.detail).toEqual([]);
    const byGit = this.asGitWouldCommit();
    const pushed = await this.sendThroughKill(() => session.push({ tree: changes.tree }), killAfter);
    expect(pushed.code, pushed.detail).toBe(changes.refusal?.code);
    this.count(pushed.code ?? "pushes");
    if (pushed.code === "nothing_to_push") expect(patch).toBe("");
    if (pushed.code === "unfinished_merge") expect(this.isInConflict()).toBe(true);
    if (pushed.code) return;

    expect(forgeDiff(remote, branch)).toBe(patch);
    expect(remote.git("rev-parse", branch, `${branch}^{tree}`)).toBe(`${pushed.commit}\n${changes.tree}`);
    expect(remote.git("ls-tree", "-r", branch, "--", "mine", "uploads", ".gitignore")).toBe(byGit);
    this.expectColleaguesWork();
    if (changes.commits.length > 0) this.expectRebaseToKeepTheWork();
    const subjects = remote.git("log", "--format=%s", `main..${branch}`).split("\n");
    for (const turn of this.undone)
      if (!this.published.has(`turn-${turn}`)) expect(subjects).not.toContain(`turn-${turn}`);
    for (const subject of subjects) this.published.add(subject);
  }

  /** The pull request, once merged, has the last change of each colleague. */
  expectColleaguesWork() {
    const { remote } = this;
    const [merged] = spawnSync("git", ["merge-tree", "--write-tree", "main", this.branch], {
      cwd: remote.dir,
      encoding: "utf8",
    }).stdout.split("\n");
    const shared = remote.git("show", `${merged}:shared.txt`).split("\n");
    for (const [name, text] of Object.entries(this.theirs)) {
      if (name in LINE_OF) expect(shared[LINE_OF[name] - 1]).toBe(text);
      else expect(remote.git("show", `${merged}:${name}`)).toBe(text);
    }
  }

  /** A rebase drops merge commits, so no work may be in the gateway's. The agent's own are named for their turn. */
  expectRebaseToKeepTheWork() {
    const { remote, branch } = this;
    const merges = remote.git("log", "--merges", "--format=%s", `main..${branch}`);
    if (merges === "" || /^turn-/m.test(merges)) return;
    const copy = scratch();
    gitIn(copy, "clone", "--shared", "--branch", branch, remote.dir, ".");
    const files = () => gitIn(copy, "ls-tree", "-r", "HEAD", "--", "mine", "uploads", ".gitignore");
    const pushed = files();
    try {
      gitIn(copy, "rebase", "--force-rebase", "origin/main");
    } catch {
      return this.count("rebases that stop at a conflict");
    }
    expect(files()).toBe(pushed);
    this.count("rebases of a pushed merge");
  }

  asGitWouldCommit() {
    const script = `export GIT_INDEX_FILE=.git/judge; cp -p .git/index .git/judge; git add -A
      git ls-tree -r $(git write-tree) -- mine uploads .gitignore; rm .git/judge`;
    return this.inCheckout(script);
  }

  isInConflict() {
    return (
      this.inCheckout(
        "git ls-files -u; ls -d .git/rebase-* 2> /dev/null; grep -rl '^<<<<<<< ' --exclude-dir=.git .; true",
      ) !== ""
    );
  }

  /** Every byte of the files, ignored ones too, and what git knows. */
  state() {
    const git =
      "cat .git/HEAD .git/info/exclude .git/MERGE_HEAD 2> /dev/null; git rev-parse HEAD; git show-ref --heads; git stash list; git ls-files --stage";
    return [...contentsOf(this.session.cwd), ...this.inCheckout(git).split("\n")];
  }

  inCheckout(script) {
    const options = { cwd: this.session.cwd, env: { PATH: process.env.PATH }, encoding: "utf8" };
    return execFileSync("sh", ["-c", script], options).trimEnd();
  }

  /** Kills the gateway that long after the request, and then sends it again, as a client with no answer would. */
  async sendThroughKill(send, delay) {
    if (delay === undefined) return send();
    const first = send().catch(() => undefined);
    await sleep(delay);
    await this.gateway.restart("SIGKILL");
    this.connection = await checkoutClient(this.gateway);
    const loaded = await this.connection.client.load(this.session.id);
    this.session = sessionOn(this.gateway, this.connection.client, { ...loaded, sessionId: this.session.id });
    const answer = await first;
    this.count(answer ? "kills after the answer" : "kills before the answer");
    return answer ?? send();
  }

  count(what) {
    this.tally[what] = (this.tally[what] ?? 0) + 1;
  }
}

function withLine(whole, line, text) {
  return whole
    .split("\n")
    .with(line - 1, text)
    .join("\n");
}
