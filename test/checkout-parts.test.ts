import { expect, test } from "vitest";
import { changeCount } from "../cli/checkouts/describe.ts";
import { Deferred } from "../client/waiting.ts";
import { SharedWork } from "../src/checkouts/remote/shared-work.ts";
import { defaultBranch } from "../src/checkouts/repositories.ts";
import { loadConfig } from "../src/config/load.ts";
import { folderWith } from "./support/folder.ts";

function repositoryOf(app) {
  const folder = folderWith({ "gateway.yaml": JSON.stringify({ repositories: { app } }) });
  return { folder, ...loadConfig({ file: `${folder}/gateway.yaml` }).repositories.app };
}

test("a local path starts at the config, and any other URL stays as it is", () => {
  const { folder, url } = repositoryOf({ url: "repos/app.git" });
  expect(url).toBe(`${folder}/repos/app.git`);
  for (const url of ["git@git.example.com:team/app.git", "ssh://git@git.example.com/app", "file:///srv/app"])
    expect(repositoryOf({ url }).url).toBe(url);
});

test.for([
  [{ url: "https://me:hunter22@git.example.com/app" }, "move its credential"],
  [{ url: "https://hunter22@git.example.com/app" }, "move its credential"],
  [{ url: "git@git.example.com:app", token: "hunter22" }, "only with an http or https URL"],
  [{ url: "https://git.example.com/app", token: "hunter22\nhost=other" }, "on one line"],
  [{ url: "--upload-pack=x" }, "what you would give to git clone"],
])("the repository %j is refused, and its secret is not repeated", ([app, fix]) => {
  expect(() => repositoryOf(app)).toThrow(new RegExp(`^(?!.*hunter22).*${fix}`, "s"));
});

test("a checkout's own branch fits pushBranches", () => {
  const branchUnder = (...pushBranches) => defaultBranch({ pushBranches }, "12345678-9abc");
  expect([branchUnder("**"), branchUnder("main", "bot/fix-*")]).toEqual([
    "agents/12345678",
    "bot/fix-12345678",
  ]);
});

test("shared work goes on while one caller stays, and a late caller gets a run of its own", async () => {
  const runs = [];
  const work = (signal) => {
    runs.push({ signal, done: new Deferred() });
    return runs.at(-1).done.promise;
  };
  const shared = new SharedWork();
  const join = (signal = new AbortController().signal) => shared.join(work, signal, () => {});
  const [first, last] = [new AbortController(), new AbortController()];
  const [leaving, staying] = [join(first.signal), join()];
  first.abort(new Error("left"));
  await expect(leaving).rejects.toThrow("left");
  const late = join(last.signal);
  expect(runs.map(({ signal }) => signal.aborted)).toEqual([false]);
  runs[0].done.resolve();
  await staying;
  await expect.poll(() => runs).toHaveLength(2);
  last.abort(new Error("left"));
  await expect(late).rejects.toThrow("left");
  expect(runs[1].signal.aborted).toBe(true);
});

test("a list of changes that was cut is not counted as whole", () => {
  expect(changeCount({ files: Array(10_000), hidden: 0, truncated: true })).toBe("Over 10000 files changed");
});
