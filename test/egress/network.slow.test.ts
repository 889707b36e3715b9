import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { chooseBackend } from "../../src/environments/backends.ts";
import { choose, connect, counted, report, script } from "../support/clients/client.ts";
import { check, runCommand } from "../support/clients/command.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";
import { describeOnlyUnder, describeUnder, describeUnderEachSandbox } from "../support/sandboxes.ts";
import { plainTo, site, tunnelTo } from "../support/servers/site.ts";
import { sharedUsers, TOKENS } from "../support/users.ts";

const allow = ({ host }) => ({ host, action: "allow" });
const ask = ({ host }) => ({ host, action: "ask" });

async function sessionOn(gateway, { token = "owner", handlers = {}, setup = {} } = {}) {
  const client = await connect(gateway, {
    token,
    handlers,
    hello: { _meta: { "acp-gateway": { extensions: true } } },
  });
  const sessionId = await client.newSession(setup);
  const step = async (...steps) => JSON.parse((await client.prompt(sessionId, script(...steps))).text);
  return { client, sessionId, step, send: (...texts) => step(["proxy", ...texts]) };
}

async function start(sandbox, policy, options = {}) {
  const gateway = await sharedUsers({ sandbox, policy: { network: "deny", ...policy }, ...options.config });
  const decisions = async () => (await gateway.audit("owner", { event: "network" })).records.reverse();
  return { gateway, decisions, ...(await sessionOn(gateway, options)) };
}

const statusOf = (answer) => Number(answer.split(" ")[1]);

describeUnderEachSandbox((sandbox) => {
  test("a worker reaches an allowed host through its proxy, and nothing by itself", async () => {
    const [allowed, other] = [await site(), await site()];
    const { send, step, client, sessionId, decisions } = await start(sandbox, { rules: [allow(allowed)] });

    const [tunnel, plain] = await send(tunnelTo(allowed.host), plainTo(allowed.host));
    expect(tunnel).toMatch(/^HTTP\/1.1 200 Connection Established\r\n\r\nHTTP\/1.1 200 OK.*hello$/s);
    expect(plain).toMatch(/^HTTP\/1.1 200 OK.*hello$/s);
    expect((await send(tunnelTo(other.host), plainTo(other.host))).map(statusOf)).toEqual([403, 403]);
    expect(await step(["direct", allowed.address, allowed.port])).toBe("ECONNREFUSED");
    expect(other.requests).toEqual([]);
    expect(await decisions()).toMatchObject([
      {
        decision: "allow",
        by: "policy",
        rule: "policy.rules[0]",
        subject: { host: allowed.host },
        sessionId,
        agent: "scripted",
      },
      { decision: "deny", by: "policy", rule: "policy.network", subject: { host: other.host } },
    ]);

    const { env } = await report(client, sessionId);
    expect(env).toMatchObject({
      https_proxy: env.HTTP_PROXY,
      NO_PROXY: expect.stringMatching(/^localhost,127.0.0.1,::1,/),
    });
    expect(Object.keys(env).filter((name) => name.includes("CHANNEL"))).toEqual([]);
    const { text: powers } = await client.prompt(
      sessionId,
      script(["shell", "grep -E '^Cap(Prm|Amb)' /proc/self/status; grep -c : /proc/net/dev"]),
    );
    // A pod has a second interface, which the NetworkPolicy closes.
    expect(powers).toMatch(new RegExp(`^CapPrm:\\s0+\nCapAmb:\\s0+\n${sandbox === "kubernetes" ? 2 : 1}\n$`));
  });
});

describeUnder("bubblewrap", (sandbox) => {
  test("a refusal names the host and the rule, to the program and to the client", async () => {
    const other = await site();
    const { send, client } = await start(sandbox, {
      network: "allow",
      rules: [{ host: other.address, action: "deny" }],
    });
    for (const answer of await send(tunnelTo(other.host), plainTo(other.host)))
      expect(answer).toContain(
        `refused the connection to ${other.host}: the policy denies it (policy.rules[0])`,
      );
    const decided = client.inbound.filter(({ method }) => method === "_gateway/permission_decided");
    expect(decided).toMatchObject([
      { params: { title: `Connect to ${other.host}`, kind: "fetch", decision: "deny" } },
    ]);
  });

  test("an address that is not public needs a rule that spells out its host", async () => {
    const [named, unnamed] = [await site(undefined, "127.0.0.1"), await site()];
    const rules = [
      { host: "*:*", action: "allow" },
      { host: `localhost:${named.port}`, action: "allow" },
    ];
    const { send, client, sessionId } = await start(sandbox, { network: "allow", rules });
    const answers = await send(
      plainTo(`localhost:${named.port}`),
      plainTo(named.host),
      tunnelTo(unnamed.host),
      tunnelTo(`0x7f.2:${unnamed.port}`),
    );
    expect(answers.map(statusOf)).toEqual([200, 403, 403, 403]);
    expect(answers[1]).toContain("not a public address");
    // The worker's programs must send that name to the proxy.
    expect((await report(client, sessionId)).env.NO_PROXY).toMatch(/^127.0.0.1,::1,/);
  });

  test("no rule opens the gateway's own port", async () => {
    const names = ["127.0.0.1", "localhost", "0.0.0.0"];
    const { gateway, send } = await start(sandbox, {
      rules: names.map((name) => allow({ host: `${name}:*` })),
    });
    const { port } = new URL(gateway.url);
    const hosts = [...names, "[::ffff:127.0.0.1]"].map((name) => `${name}:${port}`);
    for (const answer of await send(
      ...hosts.map(tunnelTo),
      ...hosts.map((host) => plainTo(host, "/v2/health")),
    ))
      expect(answer).toMatch(/^HTTP\/1.1 403.*the gateway's own port/s);
  });

  test("a session's MCP server needs no rule, and is closed to a session without it", async () => {
    const server = await site();
    const setup = { mcpServers: [{ type: "http", name: "tools", url: `${server.url}/mcp`, headers: [] }] };
    const { gateway, send } = await start(sandbox, { mcpUrls: [`${server.url}/*`] }, { setup });
    expect((await send(plainTo(server.host))).map(statusOf)).toEqual([200]);
    expect((await (await sessionOn(gateway)).send(plainTo(server.host))).map(statusOf)).toEqual([403]);
  });

  test("an agent reaches the hosts of its login, unless its key is proxied", async () => {
    const login = await site();
    const signIn = { hosts: [login.host] };
    const modelApi = { format: "openai", url: login.url, key: "a-model-key" };
    const proxied = scripted({ signIn, modelApi, env: { URL: "{modelUrl}", KEY: "{modelKey}" } });
    const { gateway, send } = await start(
      sandbox,
      {},
      { config: { agents: { scripted: scripted({ signIn }), proxied } } },
    );
    expect((await send(tunnelTo(login.host))).map(statusOf)).toEqual([200]);
    const client = await connect(gateway, { token: "owner", agent: "proxied" });
    const { text } = await client.prompt(await client.newSession(), script(["proxy", tunnelTo(login.host)]));
    expect(JSON.parse(text).map(statusOf)).toEqual([403]);
  });

  test("a plain request goes on with its path and body, but not its own Host or the proxy's headers", async () => {
    const allowed = await site();
    const { send } = await start(sandbox, { rules: [allow(allowed)] });
    const head =
      "host: other.example\r\nproxy-authorization: secret\r\nx-kept: yes\r\nconnection: close\r\ntransfer-encoding: chunked";
    await send(`PUT ${allowed.url}//a/../b%2f?c HTTP/1.1\r\n${head}\r\n\r\n4\r\nbody\r\n0\r\n\r\n`);
    expect(allowed.requests).toMatchObject([
      { method: "PUT", url: "//a/../b%2f?c", body: "body", headers: { host: allowed.host, "x-kept": "yes" } },
    ]);
    expect(allowed.requests[0].headers).not.toHaveProperty("proxy-authorization");
  });

  test("a malformed request, and a host that is down, cut or broken, each get an ordinary failure", async () => {
    const down = await site();
    down.close();
    const cut = await site((_request, response) =>
      response.writeHead(200, { "content-length": 100 }).write("part", () => response.destroy()),
    );
    const broken = await site(({ socket }) => socket.end("HTTP/1.1 042 What\r\n\r\n"));
    const silent = await site(({ socket }) => socket.destroy());
    const { send } = await start(sandbox, { rules: [down, cut, broken, silent].map(allow) });
    const bad = [
      "CONNECT nowhere HTTP/1.1\r\n\r\n",
      `GET https://${cut.host}/ HTTP/1.0\r\n\r\n`,
      "nonsense\r\n\r\n",
      plainTo(cut.host, `/${"x".repeat(20_000)}`),
    ];
    expect((await send(...bad)).map(statusOf)).toEqual([400, 400, 400, 431]);
    const failed = await send(
      tunnelTo(down.host),
      plainTo(down.host),
      plainTo(broken.host),
      plainTo(silent.host),
    );
    expect(failed.map(statusOf)).toEqual([502, 502, 502, 502]);
    expect(failed[0]).toContain(`could not reach ${down.host}: ECONNREFUSED`);
    for (const answer of await send(tunnelTo(cut.host), plainTo(cut.host))) expect(answer).toMatch(/part$/);
  });

  test("a large download arrives whole", async () => {
    const body = counted(400_000);
    const allowed = await site((_request, response) => response.end(body));
    const { send } = await start(sandbox, { rules: [allow(allowed)] });
    const answers = await send(tunnelTo(allowed.host), plainTo(allowed.host));
    expect(answers.map((answer) => answer.split("\r\n").at(-1) === body)).toEqual([true, true]);
  });

  test("requests that are sent ahead on one connection are served in turn, up to a limit", async () => {
    let [open, most] = [0, 0];
    const allowed = await site((_request, response) => {
      most = Math.max(most, ++open);
      setTimeout(() => response.end(`open: ${open--}`), 10);
    });
    const { send } = await start(sandbox, { rules: [allow(allowed)] });
    const ahead = (count) =>
      `GET ${allowed.url}/ HTTP/1.1\r\nhost: a\r\n\r\n`.repeat(count) + plainTo(allowed.host);
    const [few] = await send(ahead(4));
    expect(few.match(/open: 1/g)).toHaveLength(5);
    expect(await send(ahead(500))).toEqual([""]);
    expect(most).toBe(1);
  });

  test("connections to one host share one question, whose answer holds for the turn", async () => {
    const asked = await site();
    const questions = [];
    const replies = ["allow_once", "reject_once", "allow_always"];
    const requestPermission = async (request) =>
      choose(replies[questions.push(request.toolCall) - 1])(request);
    const { send, client, sessionId, decisions, gateway } = await start(
      sandbox,
      { rules: [ask(asked)] },
      { handlers: { requestPermission } },
    );
    const several = [tunnelTo(asked.host), tunnelTo(asked.host), plainTo(asked.host)];

    const { text } = await client.prompt(sessionId, script(["proxy", ...several], ["proxy", ...several]));
    expect(text.match(/hello/g)).toHaveLength(6);
    expect(questions).toMatchObject([{ kind: "fetch", title: `Connect to ${asked.host}` }]);
    for (const answer of await send(...several))
      expect(answer).toMatch(/^HTTP\/1.1 403.*needs approval \(policy.rules\[0\]\)/s);
    for (const _turn of [1, 2]) expect((await send(...several)).map(statusOf)).toEqual([200, 200, 200]);
    expect(questions).toHaveLength(3);

    const by = gateway.nameOf("owner");
    const { toolCallId } = questions[0];
    expect(await decisions()).toMatchObject([
      { decision: "ask", subject: { host: asked.host, toolCallId } },
      { decision: "allow", by, answer: "once", subject: { toolCallId } },
      { decision: "ask" },
      { decision: "deny", by },
      { decision: "ask" },
      { decision: "allow", by, answer: "always" },
      { decision: "allow", by: "policy", rule: "always, in this session" },
    ]);
  });

  test("a question waits on /v2/approvals until it is answered or its turn is cancelled", async () => {
    const asked = await site();
    const handlers = { requestPermission: () => new Promise(() => {}) };
    const { gateway, send, client, sessionId } = await start(sandbox, { rules: [ask(asked)] }, { handlers });
    const waiting = async () =>
      (await (await gateway.fetch("/v2/approvals", { token: "ops" })).json()).approvals;
    const question = () => until(async () => (await waiting())[0] ?? expect.fail("Nothing waits."));

    const approved = send(tunnelTo(asked.host));
    const { id, toolCall } = await question();
    expect(toolCall).toMatchObject({ kind: "fetch", rawInput: { host: asked.host } });
    expect(asked.sockets.size).toBe(0);
    await gateway.fetch(`/v2/approvals/${id}`, { token: "ops", json: { optionId: "allow" } });
    expect((await approved).map(statusOf)).toEqual([200]);

    const cancelled = send(tunnelTo(asked.host));
    await question();
    await client.acp.cancel({ sessionId });
    expect((await cancelled).map(statusOf)).toEqual([403]);
    expect(await waiting()).toEqual([]);
  });

  test("nobody is asked between turns, or in an unattended run", async () => {
    const asked = await site();
    const { gateway, client, sessionId, decisions } = await start(sandbox, { rules: [ask(asked)] });
    const go = `${gateway.workspaceOf("owner")}/go`;
    await client.prompt(sessionId, script(["later", ["waitForFile", go], ["proxy", tunnelTo(asked.host)]]));
    writeFileSync(go, "");
    await until(() => expect(client.text(sessionId)).toContain("nobody could be asked"));
    expect(await decisions()).toMatchObject([{ decision: "deny", by: "unattended" }]);

    const json = { agents: ["scripted"], prompt: script(["proxy", tunnelTo(asked.host)]) };
    const { results } = await (await gateway.fetch("/v2/runs", { token: "owner", json })).json();
    expect(results[0].rejected).toMatchObject([{ title: `Connect to ${asked.host}`, kind: "fetch" }]);
    expect(asked.requests).toEqual([]);
  });

  test("a reload that takes a host away ends its tunnels with their worker", async () => {
    const allowed = await site();
    const { gateway, step, send } = await start(sandbox, { rules: [allow(allowed)] });
    await step(["holdOpen", `CONNECT ${allowed.host} HTTP/1.1\r\n\r\n`, 1]);
    await until(() => expect(allowed.sockets.size).toBe(1));
    await gateway.reload({ sandbox, auth: { tokens: TOKENS }, policy: { network: "deny" } });
    expect((await send(tunnelTo(allowed.host))).map(statusOf)).toEqual([403]);
    await until(() => expect(allowed.sockets.size).toBe(0));
  });

  test("a worker meets a limit on connections and on hosts, and another user does not notice", async () => {
    const allowed = await site();
    const { gateway, step, send } = await start(sandbox, { rules: [allow(allowed)] });
    // The policy denies each of these by its name.
    const hosts = Array.from({ length: 400 }, (_, index) => tunnelTo(`${allowed.address}:${index + 1}`));
    await send(tunnelTo(allowed.host), ...hosts.slice(0, 199));
    expect(
      (await send(...hosts.slice(199))).filter((answer) => answer.includes("256 hosts in a minute")),
    ).toHaveLength(145);
    expect((await gateway.audit("owner", { event: "network", limit: 1000 })).records).toHaveLength(257);

    expect(await step(["holdOpen", `CONNECT ${allowed.host} HTTP/1.1\r\n\r\n`, 1000])).toEqual({
      200: 256,
      429: 744,
    });
    const stranger = await sessionOn(gateway, { token: "stranger" });
    expect((await stranger.send(tunnelTo(allowed.host))).map(statusOf)).toEqual([200]);
  });

  test("the gateway's own proxy carries what NO_PROXY does not name, and its password stays out of the worker", async () => {
    const [near, far, parent] = [
      await site(),
      await site(),
      await site((_request, response) => response.end("by proxy")),
    ];
    const tunnels = [];
    parent.server.on("connect", ({ url, headers }, socket) => {
      tunnels.push([url, headers["proxy-authorization"]]);
      socket.end("HTTP/1.1 200 OK\r\n\r\nby tunnel");
    });
    const proxy = `me:pass%40word@${parent.host}`;
    const env = { HTTPS_PROXY: `http://${proxy}`, http_proxy: proxy, NO_PROXY: near.host };
    const gateway = await serve(
      { sandbox, policy: { network: "deny", rules: [near, far].map(allow) } },
      { env },
    );
    const { send, client, sessionId } = await sessionOn(gateway, { token: null });

    const answers = await send(
      tunnelTo(far.host),
      plainTo(far.host, `//${near.host}/`),
      tunnelTo(near.host),
      plainTo(near.host),
      plainTo(parent.host),
    );
    expect(answers.map((answer) => answer.split("\r\n").at(-1).slice(0, 19))).toEqual([
      "by tunnel",
      "by proxy",
      "hello",
      "hello",
      "acp-gateway refused",
    ]);
    const login = `Basic ${btoa("me:pass@word")}`;
    expect(tunnels).toEqual([[far.host, login]]);
    expect(parent.requests).toMatchObject([
      { url: `${far.url}//${near.host}/`, headers: { "proxy-authorization": login } },
    ]);
    expect(JSON.stringify((await report(client, sessionId)).env)).not.toContain("pass%40word");

    const metrics = await (await gateway.fetch("/metrics")).text();
    expect(metrics).toContain('acp_gateway_network_connections_total{agent="scripted",decision="allow"} 4');
    expect(metrics).toContain('acp_gateway_network_connections_total{agent="scripted",decision="deny"} 1');
  });
});

describeOnlyUnder("bubblewrap", () => {
  test("init turns the network policy on, and check says whether it is enforced", async () => {
    const folder = scratch();
    await runCommand(["init"], folder);
    expect(readFileSync(`${folder}/gateway.yaml`, "utf8")).toContain("\n  network: ask");
    const agents = { mock: { signIn: { hosts: ["login.example"] } } };
    const enforced = await check({ agents, sandbox: "auto", policy: { network: "deny" } });
    expect(enforced.stdout).toContain(
      "mock: enforced (policy.network: deny); its login reaches login.example",
    );
    const open = await check({ agents, policy: { rules: [{ host: "example.com", action: "deny" }] } });
    expect(open.stdout).toMatch(/WARNING: No rule with a host holds.*mock: NOT enforced/s);
  });
});

test("where no namespace can be made, the refusal names the fix", async () => {
  await expect(chooseBackend("off", "ask")).rejects.toThrow(
    'Remove "sandbox: off", or set "policy.network: open"',
  );
  const refuses = { mode: 0o755 };
  const folder = scratch();
  for (const name of ["bwrap", "unshare"])
    writeFileSync(
      `${folder}/${name}`,
      `#!/bin/sh\necho "${name}: Operation not permitted" >&2; exit 1`,
      refuses,
    );
  await expect(
    serve(
      { sandbox: "auto", policy: { network: "ask" } },
      { env: { PATH: `${folder}:${process.env.PATH}` } },
    ),
  ).rejects.toThrow(
    /"policy.network: ask" needs.*bwrap: Operation not permitted.*Docker's default seccomp profile/s,
  );
});
