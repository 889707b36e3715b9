import fc from "fast-check";
import { expect, test } from "vitest";
import { parseHost } from "../../src/config/host.ts";
import { configFrom } from "../../src/config/load.ts";
import { faultOf } from "../../src/egress/addresses.ts";
import { classOf, decideHost } from "../../src/policy/hosts.ts";
import { Policy } from "../../src/policy/policy.ts";
import { runCommand } from "../support/clients/command.ts";
import { folderWith } from "../support/folder.ts";

// Nothing in this file opens a socket or looks a name up.

function decide(policy, authority, actor = {}) {
  const config = configFrom({ agents: { mock: {} }, policy: { network: "deny", ...policy } });
  return decideHost(config, { user: "ci", agent: "mock", ...actor }, parseHost(authority));
}

test.each([
  ["public", "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"],
  ["local", "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 64:ff9b::7f00:1 9.9.9.9 ::ffff:909:909"],
  ["private", "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 240.0.0.1"],
  ["private", "169.254.169.254 168.63.129.16 100.100.100.200 192.0.0.192 fd00:ec2::254 ::ffff:a9fe:a9fe"],
  [
    "private",
    "fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::a00:1 2002:a00:1::1 2001::1 64:ff9b::a00:1 64:ff9b:1::1",
  ],
])("%s addresses: %s", (expected, addresses) => {
  for (const address of addresses.split(" ")) expect(classOf(address, ["9.9.9.9"]), address).toBe(expected);
});

test("a name with one address that is not public is refused, unless a rule spells it out", () => {
  const [outside, inside] = ["8.8.8.8", "10.0.0.1"].map((address) => ({ address, family: 4 }));
  expect(faultOf([outside], 443, false)).toBeUndefined();
  expect(faultOf([outside, inside], 443, false)).toBe("not a public address");
  expect(faultOf([outside, inside], 443, true)).toBeUndefined();
});

test.each([
  ["EXAMPLE.com.:443", "example.com"],
  ["bücher.example:443", "xn--bcher-kva.example"],
  ["0x7f.1:443", "127.0.0.1"],
  ["2130706433:443", "127.0.0.1"],
  ["[::ffff:127.0.0.1]:443", "127.0.0.1"],
  ["[0:0::1]:443", "[::1]"],
])("%s is the host %s", (authority, name) => {
  expect(parseHost(authority)).toEqual({ name, port: 443 });
});

test.each([
  "",
  "a.com",
  "a.com:0",
  "a.com:65536",
  "a.com@b.com:443",
  "a.com/.b.com:443",
  "a..com:443",
  "*.a.com:443",
  "a%2ecom:443",
  'a"b.com:443',
  `${"a.".repeat(130)}com:443`,
])("%j is no host", (authority) => expect(parseHost(authority)).toBeUndefined());

test("whatever is taken for a host is plain text, and reads the same a second time", () => {
  const pieces = fc.constantFrom(
    ...'a B 0 0x 7f 1 . .. : :: [ ] ffff @ / % * - _ é 。 \n " undefined'.split(" "),
  );
  fc.assert(
    fc.property(fc.array(pieces), (parts) => {
      const host = parseHost(`${parts.join("")}:443`);
      if (!host) return;
      expect(host.name).toMatch(/^[\w.-]+$|^\[[\da-f:]+\]$/);
      expect(parseHost(`${host.name}:443`)).toEqual(host);
    }),
    { seed: 1, numRuns: 3000 },
  );
});

test.each([
  [
    "example.com",
    "example.com:80 example.com:443",
    "example.com:8443 www.example.com:443 example.com.evil.org:443",
  ],
  [" Example.COM. ", "example.com:443", "notexample.com:443"],
  [
    "*.example.com",
    "a.example.com:443 a.b.example.com:80",
    "example.com:443 evilexample.com:443 a.example.com:22",
  ],
  ["*-api.example.com", "eu-api.example.com:443", "api.example.com:443"],
  ["example.com:8443", "example.com:8443", "example.com:443"],
  ["example.com:*", "example.com:1 example.com:443", "a.example.com:443"],
  ["*", "example.com:443 8.8.8.8:80", "example.com:22 10.0.0.1:443 localhost:80 [::1]:80"],
  ["[fd00::1]:8080", "[fd00:0::1]:8080", "[fd00::2]:8080"],
])("the rule %j allows %s, and not %s", (host, allowed, others) => {
  const actionFor = (authority) => decide({ rules: [{ host, action: "allow" }] }, authority).action;
  for (const authority of allowed.split(" ")) expect(actionFor(authority), authority).toBe("allow");
  for (const authority of others.split(" ")) expect(actionFor(authority), authority).toBe("deny");
});

test.each([
  "https://example.com",
  "example.com/path",
  "*example.com",
  "10.0.*",
  "*.10.0.0.1",
  "*.",
  "10.0.0.0/8",
  "a.com, b.com",
  "a.com:70000",
  "",
])("the rule %j is refused with an example", (host) =>
  expect(() => decide({ rules: [{ host, action: "allow" }] }, "a.com:443")).toThrow(/example\.com:8443/),
);

test("the first rule for this user and agent decides, and a denial covers every port", () => {
  const rules = [
    { host: "a.example.com", user: "ops", action: "allow" },
    { host: "a.example.com", agent: "mock", action: "deny" },
    { host: "*.example.com", action: "ask" },
  ];
  const ruleFor = (authority, actor) => decide({ network: "allow", rules }, authority, actor).rule;
  expect(ruleFor("a.example.com:443", { user: "ops" })).toBe("policy.rules[0]");
  expect(ruleFor("a.example.com:8080")).toBe("policy.rules[1]");
  expect(ruleFor("a.example.com:443", { agent: "other" })).toBe("policy.rules[2]");
  expect(ruleFor("example.org:22")).toBe("policy.network");
});

test("a rule with a host matches only connections, and one without never does", () => {
  expect(
    decide({ rules: [{ action: "allow" }, { kind: "fetch", action: "allow" }] }, "a.com:443").action,
  ).toBe("deny");
  const config = configFrom({
    agents: { mock: {} },
    policy: { rules: [{ host: "*", action: "allow" }, { action: "deny" }] },
  });
  const actor = { user: "ci", agent: "mock", workspace: "/", cwd: "/" };
  expect(Policy.of(config).decide(actor, { kind: "fetch", paths: [] }).rule).toBe("policy.rules[1]");
  expect(() =>
    decide({ rules: [{ host: "a.com", command: "curl *", action: "allow" }] }, "a.com:443"),
  ).toThrow("matches only connections");
});

test("a session's MCP servers and an agent's login need no rule, though a rule can deny them", () => {
  const policy = { mcpUrls: ["https://*.tools.example/*", "http://10.0.0.1:*/*"] };
  const urls = ["https://a.tools.example/mcp", "http://10.0.0.1:81/mcp", "https://unlisted.example/mcp"];
  const actor = { mcpServers: urls.map((url) => ({ name: "x", url })), loginHosts: ["login.example"] };
  expect(decide(policy, "a.tools.example:443", actor)).toEqual({
    action: "allow",
    rule: "policy.mcpUrls[0]",
    isSpelledOut: false,
  });
  expect(decide(policy, "10.0.0.1:81", actor)).toMatchObject({ action: "allow", isSpelledOut: true });
  expect(decide(policy, "login.example:443", actor)).toMatchObject({
    action: "allow",
    rule: "agents.mock.signIn.hosts",
  });
  for (const other of ["b.tools.example:443", "10.0.0.1:82", "unlisted.example:443"])
    expect(decide(policy, other, actor).action).toBe("deny");
  expect(
    decide({ rules: [{ host: "login.example", action: "deny" }] }, "login.example:443", actor).action,
  ).toBe("deny");
});

test("policy explain --host names the rule", async () => {
  const policy = { network: "ask", rules: [{ host: "git.example.com:8443", action: "allow" }] };
  const folder = folderWith({ "gateway.yaml": JSON.stringify({ agents: { mock: {} }, policy }) });
  const explain = async (host) => (await runCommand(["policy", "explain", "--host", host], folder)).stdout;
  expect(await explain("https://git.example.com:8443/app.git")).toBe(
    'allow: policy.rules[0] {"host":"git.example.com:8443","action":"allow"}',
  );
  expect(await explain("example.org")).toMatch(/^ask: policy.network\n.*addresses are public/);
});
