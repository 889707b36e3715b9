import { expect, onTestFinished, test } from "vitest";
import { chat, heldTurn } from "../support/clients/chat.ts";
import { script } from "../support/clients/client.ts";
import { runCommand } from "../support/clients/command.ts";
import { allDone, gateIn, listRuns, queueRun, sessionsOf } from "../support/clients/runs.ts";
import { scripted, serve, until } from "../support/gateway.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { sharedGateway } from "../support/shared-gateway.ts";

const command = (gateway, ...args) =>
  runCommand(args, gateway.folder, { ACP_GATEWAY_URL: gateway.url, ACP_GATEWAY_TOKEN: gateway.token });

/** Resolves when the command has printed this on stderr. */
function saysOn(running, text) {
  let said = "";
  running.stderr.on("data", (chunk) => {
    said += chunk;
  });
  return until(() => expect(said).toContain(text));
}

test("run takes several repositories through the queue, and runs lists and shows them", async () => {
  const remote = await gitServer({ "a.txt": "a\n" });
  const { token } = remote;
  const web = { url: remote.addRepository("web", { b: "b" }).url, token, verify: "echo broken; false" };
  const gateway = await sharedGateway({ repositories: { app: { url: remote.url, token }, web } });
  const prompt = script(["shell", "touch new"], ["say", "Did \u001b[31mit"]);
  const both = ["--repository", "app", "--repository", "web"];
  const { exitCode, stdout, stderr } = await command(
    gateway,
    "run",
    prompt,
    ...both,
    "--push",
    "--attempts",
    "2",
  );
  expect(exitCode).toBe(1);
  expect(stdout).toMatch(
    /in app, scripted: succeeded\nDid it\n.*Pushed \w{40} to agents\/.*in web, scripted: verify_failed.*broken/s,
  );
  expect(stderr).toMatch(/^[\w-]{36} web scripted: verify_failed \(attempt 2\)$/m);

  const [app] = await allDone(gateway, 2);
  const listed = await command(gateway, "runs", "--since", gateway.lentAt, "--outcome", "succeeded");
  expect(listed.stdout.split("\n")).toEqual([
    expect.stringMatching(/^ID /),
    expect.stringMatching(/ app +scripted +succeeded +- +agents\//),
  ]);
  expect((await command(gateway, "runs", app.id)).stdout).toContain("Did it");

  expect(await command(gateway, "runs", "--follow")).toMatchObject({ exitCode: 1, stdout: "" });

  const refused = await command(
    gateway,
    "run",
    script(["waitForCancel"]),
    "--repository",
    "app",
    "--repository",
    "wbe",
  );
  expect(refused).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('no repository "wbe"') });
  expect((await allDone(gateway, 3))[2].results).toMatchObject([{ outcome: "cancelled" }]);

  await command(gateway, "run", script(["permission"]), "--repository", "web", "--push");
  const idle = await command(gateway, "runs", "--since", gateway.lentAt, "--outcome", "no_changes");
  expect(idle.stdout).toContain("no_changes (verify failed, 1 rejected)");
});

test("a detached run is followed through a restart, and Ctrl-C cancels only what run waits for", async () => {
  const gateway = await serve({ agents: { scripted: scripted({ pool: { maxProcesses: 1 } }) } });
  const gate = gateIn(gateway.folder);
  const blocker = await queueRun(gateway, { prompt: script(gate.step) });
  await until(async () => expect(await sessionsOf(gateway)).toMatchObject([{ state: "running" }]));
  const { stdout: id, exitCode } = await command(gateway, "run", "hello", "--detach");
  expect(exitCode).toBe(0);
  for (const args of [
    ["runs", "--follow", id],
    ["run", "unwanted", "--timeout", "1"],
  ]) {
    const running = command(gateway, ...args);
    await saysOn(running, "queued");
    running.kill("SIGINT");
    await running;
  }
  const ends = (await listRuns(gateway)).runs.map(({ phase, results }) => phase ?? results[0].outcome);
  expect(ends).toEqual(["cancelled", "queued", "turn"]);

  const following = command(gateway, "runs", "--follow", id);
  onTestFinished(() => void following.kill());
  await saysOn(following, "queued");
  const away = saysOn(following, "Still waiting");
  await gateway.stop("SIGKILL");
  await away;
  await gateway.start();
  expect(await following).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("succeeded\nhello") });
  expect((await command(gateway, "runs", "--cancel", blocker)).stdout).toContain("turn_interrupted");
});

test("run --when-busy waits for a turn and shows only its own, and Ctrl-C withdraws it", async () => {
  const gateway = await sharedGateway();
  const client = await chat(gateway);
  const { reply, release } = await heldTurn(gateway, client, ["say", "not for the command"]);
  const queue = async (text) => {
    const running = command(
      gateway,
      "run",
      text,
      "--session",
      client.snapshot.sessionId,
      "--when-busy",
      "queue",
    );
    await saysOn(running, "the prompt waits");
    return { running };
  };
  const [{ running: kept }, { running: unwanted }] = await Promise.all([queue("mine"), queue("unwanted")]);
  unwanted.kill("SIGINT");
  expect(await unwanted).toMatchObject({ exitCode: 130, stdout: "" });
  release();
  expect(await reply).toMatchObject({ stopReason: "end_turn" });
  expect(await kept).toMatchObject({ exitCode: 0, stdout: "mine" });
  await until(() => expect(client.snapshot).toMatchObject({ queued: [], turns: [{}, {}] }));
});
