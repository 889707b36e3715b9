import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { configFrom } from "../../src/config/load.ts";
import { FailedSignIns } from "../../src/users/failed-sign-ins.ts";
import { folderName } from "../../src/users/folder-name.ts";
import { RequestRates } from "../../src/users/rate.ts";
import { Users } from "../../src/users/users.ts";
import { folderWith } from "../support/folder.ts";
import { refusal } from "../support/gate.ts";

const usersOf = (workspace, auth) =>
  new Users(configFrom({ workspace, auth, agents: { any: { command: "node" } } }));
const entry = (name, more) => ({ name, token: `${name}-token`, ...more });

function useFakeTime() {
  vi.useFakeTimers({ now: 0 });
  onTestFinished(() => void vi.useRealTimers());
}

test("any name becomes one safe folder of its own", () => {
  const name = fc.string({
    unit: fc.constantFrom("a", "A", ".", "/", "-", "\0", "é", "\ud800", "\ud801"),
    maxLength: 3,
  });
  const property = fc.property(name, name, (first, second) => {
    expect(folderName(first)).toMatch(/^[a-z0-9][a-z0-9._-]*$/);
    expect(folderName(first) === folderName(second)).toBe(first === second);
  });
  fc.assert(property, { seed: 3, numRuns: 3000 });
  expect(folderName("ops")).toBe("ops");
  expect(folderName(folderName("Ops"))).not.toBe(folderName("Ops"));
  expect(folderName("x".repeat(1000)).length).toBeLessThan(100);
});

test("a token names its user, whose workspace is made at first sight", () => {
  const root = folderWith();
  const users = usersOf(join(root, "{user}"), { tokens: [entry("ops", { admin: true }), entry("../ci")] });
  expect(existsSync(join(root, "ops"))).toBe(false);
  expect(users.authenticate("ops-token")).toMatchObject({ name: "ops", admin: true, lone: false });
  expect(existsSync(join(root, "ops"))).toBe(true);
  expect(users.authenticate("../ci-token").workspace).toBe(join(root, folderName("../ci")));
  for (const token of [undefined, "", "ops-toke", "ops-token "])
    expect(users.authenticate(token)).toBeUndefined();
});

test("a user may hold two tokens, but only with the same rights", () => {
  const root = folderWith();
  const users = usersOf(root, { tokens: [entry("ops"), entry("ops", { token: "next" })] });
  expect(users.authenticate("next")).toMatchObject({ name: "ops", lone: true });
  expect(() =>
    usersOf(root, { tokens: [entry("ops"), entry("ops", { token: "next", admin: true })] }),
  ).toThrow(/differ/);
});

test("workspaces overlap only where the config says so", () => {
  const root = folderWith();
  const each = join(root, "{user}");
  mkdirSync(join(root, "ops"));
  symlinkSync("ops", join(root, "alias"));
  for (const workspace of [root, join(root, "ops"), join(root, "ops/ci"), join(root, "alias")]) {
    const tokens = [entry("ops"), entry("ci", { workspace })];
    expect(() => usersOf(each, { tokens })).toThrow(/ops .* and ci .* overlap/);
    expect(() => usersOf(each, { tokens, nestedWorkspaces: true })).not.toThrow();
  }
  expect(usersOf(root, { tokens: [entry("ops"), entry("ci")] }).find("ci").workspace).toBe(root);
  const oidc = { issuer: "http://127.0.0.1", audience: "gateway" };
  expect(() => usersOf(each, { tokens: [entry("ops", { workspace: root })], oidc })).toThrow(/overlap/);
  expect(() => usersOf(each, { tokens: [entry("oidc:ops")] })).toThrow(/OIDC/);
});

test("a rate lets a minute's requests through at once, and says when the next may come", () => {
  useFakeTime();
  const rates = new RequestRates();
  const take = (name) => () => rates.take({ name, requestsPerMinute: 2 });
  take("ci")();
  take("ci")();
  expect(take("ci")).toThrow(refusal("rate_limited"));
  expect(take("ci")).toThrow("Try again in 30 s");
  expect(take("ops")).not.toThrow();
  vi.advanceTimersByTime(30_000);
  expect(take("ci")).not.toThrow();
  expect(take("ci")).toThrow(refusal("rate_limited"));
});

test("failed sign-ins become one record per address and minute, for a bounded number of addresses", () => {
  useFakeTime();
  const records = [];
  const failures = new FailedSignIns((record) => records.push(record));
  for (let i = 0; i < 5000; i++) failures.count(`address ${i % 2500}`);
  vi.advanceTimersByTime(60_000);
  expect(records).toHaveLength(1001);
  expect(records[0]).toMatchObject({ at: 0, event: "sign_in", subject: { address: "address 0", count: 2 } });
  expect(records.at(-1).subject).toEqual({ address: "others", count: 3000 });
});
