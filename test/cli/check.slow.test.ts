import { expect, test } from "vitest";
import { check, runCommand } from "../support/clients/command.ts";
import { scripted, serve } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { freePort } from "../support/system-programs.ts";

test("check shows how each working agent starts and restores", async () => {
  const agents = { mock: {}, forgetful: scripted({ defaultModel: "large" }) };
  const { stdout, exitCode } = await check({ agents });
  expect(stdout).toMatch(/^mock +works +\d+\.\d s .* default +mock-small +(load|resume)$/m);
  expect(stdout).toMatch(/^forgetful +works .* scripted 1 +ask +large +transcript$/m);
  expect(exitCode).toBe(0);
});

test("check says first how to mend each agent that fails, and exits non-zero", async () => {
  const agents = {
    missing: { command: "no-such-program" },
    crashing: scripted({ env: { FAULT: "exit-at-start" } }),
    locked: scripted({ env: { FAULT: "needs-sign-in" }, credentials: ["LOCKED_KEY"] }),
    fine: scripted(),
  };
  const { stdout, exitCode } = await check({ agents });
  expect(stdout).toMatch(/^missing: .*not installed.*agents\.missing\.command/m);
  expect(stdout).toMatch(/^crashing: .*status 3.*\n.*\n +cannot start: the flux is missing/m);
  expect(stdout).toMatch(/^locked: .*not signed in.*Set LOCKED_KEY/m);
  expect(stdout).toMatch(/^missing: .*^locked: .*^WARNING: .*^config: .*^fine +works/ms);
  expect(stdout).toMatch(/^missing: /);
  expect(exitCode).toBe(1);
});

test("check names a fault in the config", async () => {
  const { stderr, exitCode } = await check({ prot: 1 });
  expect(stderr).toMatch(/gateway\.yaml:1.*prot.*port/s);
  expect(exitCode).toBe(1);
});

test("check runs beside a gateway that is serving the same data", async () => {
  const gateway = await serve();
  expect(await runCommand(["check"], gateway.folder)).toMatchObject({ exitCode: 0 });
});

test("check and policy explain say what an agent does without asking", async () => {
  const agents = { quiet: scripted({ unasked: { search: "its grep tool" } }) };
  const { stdout, cwd } = await check({ agents });
  expect(stdout).toContain("No rule holds for what quiet does without asking:\n  search: its grep tool");
  const explain = async (kind) => (await runCommand(["policy", "explain", "--kind", kind], cwd)).stdout;
  expect(await explain("search")).toMatch(/^ask: .*\nNo rule holds .*quiet .*its grep tool$/);
  expect(await explain("edit")).toBe("ask: policy.default");
});

test("check starts each agent in each repository's environment, and runs none of its scripts", async () => {
  const { url, token } = await gitServer({ "a.txt": "" });
  const repositories = {
    plain: { url, token },
    fine: { url, token, start: "exit 1", forward: { [await freePort()]: "127.0.0.1:1" } },
    spoilt: { url, token, env: { FAULT: "exit-at-start" } },
  };
  const { stdout, exitCode } = await check({ agents: { scripted: scripted(), mock: {} }, repositories });
  expect(stdout).toMatch(
    /^repository spoilt: The agent "scripted" failed.*repositories.spoilt.*flux is missing/s,
  );
  expect(stdout).toMatch(
    /^plain +readable\nfine +readable +scripted starts, mock starts\nspoilt +readable +scripted FAILS, mock starts$/m,
  );
  expect(exitCode).toBe(1);
});
