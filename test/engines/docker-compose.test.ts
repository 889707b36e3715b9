import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import YAML from "yaml";
import { IMAGES } from "../support/engines/engine.ts";
import { expectTeamToWork, TEAM_IMAGE, teamProject } from "../support/engines/team-project.ts";
import { scratch, until } from "../support/gateway.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** As docs/deploy.md gives them, but for the build, which needs a network. */
const STEPS = /### With Compose\n.*?```sh\ndocker build .*?\n(.*?)```/s.exec(
  readFileSync(`${ROOT}docs/deploy.md`, "utf8"),
)[1];

const docker = async (...args) => (await execa("docker", args)).stdout;

test("a team works through the compose file, and a killed gateway leaves nothing", async () => {
  const project = await teamProject(await addressOfHost());
  const { compose, tokens } = await deploy({ ...project.config, containers: { image: IMAGES.plain } });
  const inGateway = (script) => compose("exec", "gateway", "sh", "-c", script);
  expect(await inGateway("id -u; grep -E 'CapBnd|Seccomp:' /proc/1/status")).toMatch(
    /^1000\nCapBnd:\s0+\nSeccomp:\s2$/,
  );
  expect(await inGateway("command -v python3 || command -v pg_ctl || echo neither")).toBe("neither");

  const [task] = await expectTeamToWork(project, { urls: ["http://127.0.0.1:2468"], tokens });

  const ids = async () => (await containersOfAgents()).map(({ Id }) => Id);
  const before = await ids();
  expect(before.length).toBeGreaterThanOrEqual(2);
  await docker("kill", await compose("ps", "--quiet", "gateway"));
  await until(async () => expect((await containersOfAgents()).filter((it) => it.State.Running)).toEqual([]));

  await compose("up", "--detach", "--wait");
  await until(async () => expect((await ids()).filter((id) => before.includes(id))).toEqual([]));
  await task.reconnect();
  expect(await task.run("python3 test.py")).toContain("The database says 5");

  await compose("stop");
  expect(await ids()).toEqual([]);
}, 600_000);

/** Follows the docs in a copy of deploy/team, with these keys put into its config. Gives the two users' tokens. */
async function deploy(config) {
  const clone = scratch();
  const folder = join(clone, "deploy/team");
  cpSync(`${ROOT}deploy/team`, folder, { recursive: true });
  const file = join(folder, "gateway.yaml");
  writeFileSync(file, YAML.stringify({ ...YAML.parse(readFileSync(file, "utf8")), ...config }));

  const run = execa({ cwd: folder, stdin: "ignore", env: { GATEWAY_IMAGE: TEAM_IMAGE } });
  const compose = async (...args) => (await run("docker", ["compose", ...args])).stdout;
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") console.error(await compose("logs", "--tail", "60"));
    await compose("down", "--volumes");
  });
  await run("sh", ["-ec", STEPS], { cwd: clone });
  const tokens = readFileSync(join(folder, ".env"), "utf8").match(/(?<=_TOKEN=).+/g);
  return { compose, tokens };
}

/** Where a container with a network reaches this test's servers. */
async function addressOfHost() {
  const { stdout } = await execa("ip", ["-4", "-json", "address", "show", "docker0"]);
  return JSON.parse(stdout)[0].addr_info[0].local;
}

/** Other tests use the engine too, so this gateway's are known by the folders of its volume that they mount. */
async function containersOfAgents() {
  const ids = (await docker("ps", "--all", "--quiet")).split("\n");
  // One may be gone by now, which fails the command but not the rest of its answer.
  const { stdout } = await execa("docker", ["inspect", ...ids], { reject: false });
  return JSON.parse(stdout).filter(
    ({ Config, Mounts }) =>
      Config.Image !== TEAM_IMAGE && Mounts.some(({ Source }) => Source.includes("acp-gateway-team_data")),
  );
}
