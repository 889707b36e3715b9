// biome-ignore-all lint/suspicious/noTemplateCurlyInString: a config names its variables so
import { expect, onTestFinished, test, vi } from "vitest";
import { changeCount } from "../../cli/checkouts/describe.ts";
import { Deferred } from "../../client/waiting.ts";
import { userNameFor } from "../../src/checkouts/remote/remote-git.ts";
import { SharedWork } from "../../src/checkouts/remote/shared-work.ts";
import { defaultBranch } from "../../src/checkouts/repositories.ts";
import { inputMatcher } from "../../src/checkouts/warm/inputs.ts";
import { loadConfig } from "../../src/config/load.ts";
import { isConversation } from "../../src/egress/model-request.ts";
import { addressOf, routeOf } from "../../src/launch/git/origin.ts";
import { folderWith } from "../support/folder.ts";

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

test.for([
  "docker run -v ${PWD}:/src tests",
  "ls ${HOME:-/root}/.cache",
  "for file in *.js; do node ${file}; done",
  "CI=yes\necho ${CI}",
  "echo ${NOT_SET_ANYWHERE}",
])("the command %j is refused, with how to leave its variable to the shell", (verify) => {
  vi.stubEnv("CI", "true").stubEnv("file", "the gateway's");
  onTestFinished(() => vi.unstubAllEnvs());
  expect(() => repositoryOf({ url: "app.git", verify })).toThrow(
    /repositories\.app\.verify: .*write \$\$\{\w+\}/,
  );
});

test("a command still takes the gateway's other variables, and the shell's own once they are escaped", () => {
  vi.stubEnv("REGISTRY", "internal");
  onTestFinished(() => vi.unstubAllEnvs());
  const { setup } = repositoryOf({
    url: "app.git",
    setup: "REGISTRY=${REGISTRY} npm ci --prefix $${PWD} --cache $HOME",
  });
  expect(setup).toBe("REGISTRY=internal npm ci --prefix ${PWD} --cache $HOME");
});

test("a token goes with the user name that its host wants, unless the URL has one", () => {
  const urls = [
    "https://bitbucket.org/team/app.git",
    "https://github.com/team/app.git",
    "https://me%40work@bitbucket.org/app",
  ];
  expect(urls.map(userNameFor)).toEqual(["x-token-auth", "x-access-token", "me@work"]);
});

test.for([
  ["https://bot@git.example.com:8443/team/app.git", "/git/https/git.example.com:8443/team/app.git"],
  ["git@git.example.com:team/app.git", "/git/ssh/git.example.com/team/app.git"],
  ["ssh://git@git.example.com:2222/team/app", "/git/ssh/git.example.com/team/app"],
  ["file:///srv/my app.git", "/git/file/srv/my%20app.git"],
  ["/srv/app.git/", "/git/file/srv/app.git"],
])("a listener serves %s at %s", ([url, route]) => {
  const { host, path } = addressOf(url);
  expect(routeOf(host) + path).toBe(route);
});

test("only a call that carries on the conversation can fail a turn, or clear its failure", () => {
  const tools = [{ type: "function", name: "shell" }];
  const format = { type: "json_schema", schema: {} };
  const bodies = [
    { tools },
    { input: [{ tools }, JSON.stringify(format)] },
    { tools: [] },
    { input: [{ tools }], text: { format } },
  ];
  expect(bodies.map((body) => isConversation(Buffer.from(JSON.stringify(body))))).toEqual([
    true,
    true,
    false,
    false,
  ]);
});

test.for([
  [undefined, ["any/file"], []],
  [[], [], ["any/file"]],
  [["package.json", "*.lock"], ["package.json", "web/package.json", "a/.b/uv.lock"], ["package.json5"]],
  [["patches", "tools/"], ["patches/a/b", "web/tools/.rc"], ["patches.md"]],
  [
    ["./go.mod", "/deps/", "apps/*/{a,b}.txt"],
    ["go.mod", "deps/x", "apps/web/b.txt"],
    ["sub/go.mod", "sub/deps/x"],
  ],
  [["!docs", "!*.md"], ["src/a.ts"], ["docs/a.png", "src/README.md"]],
  [["./", "!docs"], [".npmrc"], ["docs/a"]],
])("setupInputs %j match as people expect", ([globs, inputs, others]) => {
  expect([...inputs, ...others].filter(inputMatcher(globs))).toEqual(inputs);
});
