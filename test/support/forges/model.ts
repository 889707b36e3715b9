/** Each user's role. The ids count from 1, in this order. */
export const ROLES = { dev: "admin", colleague: "write", guest: "read", bot: "write", "bot[bot]": "none" };
export const idOf = (user) => Object.keys(ROLES).indexOf(user) + 1;

/**
 * What a stub knows of one repository. Heads, conflicts and merges come from the bare repository, by git. `rules` has
 * what differs between forges:
 *
 *   pullRefs          such as `refs/pull`
 *   numbersApart      issues and pull requests each count from 1
 *   touchInterval     a comment or a label leaves `updatedAt` as it is, unless that is older than this
 *   closing           matches a closing keyword with the issues that it names
 */
export class Model {
  subjects = [];
  /** The latest run of each. */
  checks = [];
  private lastId = 100;

  constructor(
    private readonly repository,
    private readonly rules,
  ) {
    repository.git("config", "receive.hideRefs", rules.pullRefs);
  }

  get pulls() {
    return this.subjects.filter(({ kind }) => kind === "pull");
  }

  find({ kind, number }) {
    return this.subjects.find((each) => each.number === Number(number) && each.kind === (kind ?? each.kind));
  }

  /** Undefined if the name is no branch's or commit's. */
  commitOf(name) {
    return this.tryGit("rev-parse", "--verify", "--end-of-options", `${name}^{commit}`);
  }

  git(...args) {
    return this.repository.git(...args);
  }

  open(kind, fields, author) {
    const earlier = this.subjects.filter((each) => each.kind === kind || !this.rules.numbersApart);
    const subject = {
      ...{ ...this.stamp(author), kind, number: earlier.length + 1, state: "open" },
      ...{ labels: [], comments: [], events: [], reviews: [], ...fields },
    };
    this.subjects.push(subject);
    return subject;
  }

  /** `fork` is the folder of the repository that has the branch, if that is another one. */
  openPull({ branch, base = "main", draft = false, ...fields }, author) {
    const pull = this.open("pull", { branch, base, draft, ...fields }, author);
    this.git("fetch", pull.fork ?? ".", `refs/heads/${branch}:${this.refOf(pull)}`);
    pull.head = this.commitOf(this.refOf(pull));
    return pull;
  }

  openPullFrom(branch, base) {
    return this.pulls.find(
      (it) => it.state === "open" && !it.fork && it.branch === branch && it.base === base,
    );
  }

  /** Follows the pushes since the last call. A pull request whose branch is gone closes. */
  followBranches() {
    for (const pull of this.pulls.filter(({ state, fork }) => state === "open" && !fork)) {
      const head = this.commitOf(`refs/heads/${pull.branch}`);
      if (!head) this.close(pull, "dev");
      else if (head !== pull.head) {
        this.git("update-ref", this.refOf(pull), head);
        this.update(pull, { head });
      }
    }
  }

  /** Sets the fields that are not undefined. */
  update(item, fields) {
    const changed = Object.entries(fields).filter(
      ([name, value]) => value !== undefined && value !== item[name],
    );
    if (changed.length > 0) Object.assign(item, Object.fromEntries(changed), { updatedAt: Date.now() });
  }

  /** One with a `path` is on a line. */
  comment(subject, fields, author) {
    return this.add(subject, "comments", fields, author);
  }

  editComment(subject, comment, body) {
    this.update(comment, { body });
    this.touch(subject);
  }

  addLabel(subject, label, author) {
    if (subject.labels.includes(label)) return;
    subject.labels.push(label);
    this.add(subject, "events", { event: "labeled", label }, author);
  }

  add(subject, list, fields, author) {
    const item = { ...this.stamp(author), ...fields };
    subject[list].push(item);
    this.touch(subject);
    return item;
  }

  setCheck(commit, check) {
    const others = this.checks.filter((each) => each.commit !== commit || each.name !== check.name);
    this.checks = [...others, { ...this.stamp("dev"), commit, ...check }];
  }

  close(subject, by, state = "closed") {
    if (subject.state !== "open") return;
    this.update(subject, { state, closedAt: Date.now() });
    this.add(subject, "events", { event: state }, by);
  }

  /** Forges work this out in the background, so the first to ask after a push to either side gets undefined. */
  askIfMergeable(pull) {
    const known = this.isMergeable(pull);
    if (known === undefined) pull.trial = { of: this.sidesOf(pull), isClean: !!this.mergedTree(pull) };
    return known;
  }

  /** What is known already. */
  isMergeable(pull) {
    return pull.trial?.of === this.sidesOf(pull) ? pull.trial.isClean : undefined;
  }

  /** Says whether it could. */
  merge(pull, by) {
    const tree = pull.state === "open" && !pull.draft && this.mergedTree(pull);
    if (!tree) return false;
    const commit = this.git(
      "commit-tree",
      tree,
      "-p",
      pull.base,
      "-p",
      pull.head,
      "-m",
      `Merge ${pull.branch}`,
    );
    this.git("update-ref", `refs/heads/${pull.base}`, commit);
    this.close(pull, by, "merged");
    const closings = (pull.base === "main" && pull.body?.match(this.rules.closing)) || [];
    for (const [number] of closings.join().matchAll(/\d+/g)) {
      const issue = this.find({ kind: "issue", number });
      if (issue) this.close(issue, by);
    }
    return true;
  }

  private touch(subject) {
    if (Date.now() - subject.updatedAt >= (this.rules.touchInterval ?? 0)) subject.updatedAt = Date.now();
  }

  private stamp(author) {
    const now = Date.now();
    return { id: ++this.lastId, author, createdAt: now, updatedAt: now };
  }

  private refOf({ number }) {
    return `${this.rules.pullRefs}/${number}/head`;
  }

  private sidesOf({ base, head }) {
    return `${this.commitOf(base)} ${head}`;
  }

  /** Undefined if there is a conflict. */
  private mergedTree({ base, head }) {
    return this.tryGit("merge-tree", "--write-tree", base, head);
  }

  private tryGit(...args) {
    try {
      return this.git(...args);
    } catch {
      return undefined;
    }
  }
}

/** The members of a project (see forge.ts) that both stubs have alike. Each is async, as Gitea's are. */
export function peopleOf(model, remote, own) {
  const nameOf = (author) => author.replace("[bot]", "");
  const pullOf = ({ kind, number, title, body, draft, state, branch, base, head, author }) => ({
    ...{ kind, number, title, body: body ?? "", draft, state, branch, base, head },
    author: nameOf(author),
  });
  const commentOf = (subject, id) => model.find(subject).comments.find((each) => each.id === id);
  const members = {
    openIssue: (fields, by) => ({ kind: "issue", number: model.open("issue", fields, by).number }),
    editIssue: (subject, body) => model.update(model.find(subject), { body }),
    addLabel: (subject, label, by) => model.addLabel(model.find(subject), label, by),
    comment: (subject, body, by) => model.comment(model.find(subject), { body }, by).id,
    editComment: (subject, id, body) => model.editComment(model.find(subject), commentOf(subject, id), body),
    deleteComment(subject, id) {
      model.find(subject).comments = model.find(subject).comments.filter((each) => each.id !== id);
    },
    comments: (subject) =>
      model
        .find(subject)
        .comments.filter(({ path, system }) => !path && !system)
        .map(({ id, author, body }) => ({ id, author: nameOf(author), body })),
    isOpen: (subject) => model.find(subject).state === "open",

    pulls: () => model.pulls.map(pullOf),
    editPull: (subject, body) => model.update(model.find(subject), { body }),
    openPull: (wish, by) => pullOf(model.openPull(wish, by)),
    async openPullFromFork(wish, pushTo) {
      const fork = remote.addRepository(`fork-${model.pulls.length}`, {}).dir;
      await pushTo(fork, "patch");
      return pullOf(model.openPull({ ...wish, branch: "patch", fork }, "guest"));
    },
    setCheck: (commit, check) => model.setCheck(commit, check),
    merge(subject) {
      if (!model.merge(model.find(subject), "dev")) throw new Error("It is closed, a draft, or in conflict.");
    },
    close: (subject) => model.close(model.find(subject), "dev"),
    deleteBranch: (branch) => model.git("update-ref", "-d", `refs/heads/${branch}`),
    ...own,
  };
  const afterPushes =
    (member) =>
    async (...args) => {
      model.followBranches();
      return member(...args);
    };
  return {
    ...Object.fromEntries(Object.entries(members).map(([name, member]) => [name, afterPushes(member)])),
    dir: remote.dir,
    pushUrl: remote.dir,
  };
}
