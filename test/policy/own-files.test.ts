import { mkdirSync, symlinkSync } from "node:fs";
import { homedir } from "node:os";
import { expect, test } from "vitest";
import { openGate, running, touching } from "../support/gate.ts";

function gateWithHome(policy = {}) {
  const gate = openGate(policy, { home: { readable: [".agent/*/output/**"] } });
  const homes = `${gate.root}/data/homes`;
  const output = `${homes}/owner/first/.agent/one/output`;
  mkdirSync(output, { recursive: true });
  return { ...gate, homes, output };
}

test("an agent may read what its preset names in its home, and nothing else there", async () => {
  const { decide, homes, output } = gateWithHome({ default: "allow" });
  symlinkSync("../../login.json", `${output}/link`);
  expect(await decide(touching("read", `${output}/long.txt`))).toBe("allow");
  expect(await decide(touching("edit", `${output}/long.txt`))).toBe("deny");
  for (const file of [
    `${homes}/owner/first/.agent/login.json`,
    `${output}/../../login.json`,
    `${output}/link`,
    `${output}/.env`,
    `${homes}/stranger/first/.agent/one/output/long.txt`,
    `${homes}/owner/second/.agent/one/output/long.txt`,
    `${homedir()}/.agent/one/output/long.txt`,
  ]) {
    expect(await decide(touching("read", file)), file).toBe("deny");
  }
});

test("rules still decide such a read, and a command that does it", async () => {
  const { decide, output } = gateWithHome({ rules: [{ kind: "read", action: "deny" }] });
  const file = `${output}/long.txt`;
  expect(await decide(touching("read", file))).toBe("deny");
  expect(await decide({ ...touching("execute", file), ...running(`cat ${file}`) })).toBe("ask");
});
