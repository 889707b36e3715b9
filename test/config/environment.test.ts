// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs use the same notation
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { secretsOfRepository } from "../../src/launch/task.ts";
import { folderWith } from "../support/folder.ts";

function load(keys, env = {}) {
  const text = `agents: { claude: }\nrepositories:\n  app:\n    url: /srv/app\n    ${keys.replaceAll("\n", "\n    ")}\n`;
  const file = join(folderWith({ "gateway.yaml": text, secret: "from-a-file\n" }), "gateway.yaml");
  return loadConfig({ file, env: { PATH: "/nowhere", ...env } });
}

test.each([
  ["image: debian", /:5: repositories.app.image: This needs a container. Set "sandbox" to docker/],
  ["limits: { cpus: 2 }", /limits.cpus: This needs a container/],
  ["limits: { memory: 0MB }", /limits.memory: Write a size above zero/],
  ["env: { HOME: /x }", /env.HOME: The gateway gives each task this folder/],
  ["setupEnv: { https_proxy: x }", /setupEnv.https_proxy: The gateway sets this/],
  ["env: { ANTHROPIC_API_KEY: x }", /env.ANTHROPIC_API_KEY: The agent "claude" runs in the same environment/],
  ["env: { ANTHROPIC_BASE_URL: x }", /env.ANTHROPIC_BASE_URL: The agent "claude"/],
  ['env: { A: "a\\0b" }', /env.A: A variable cannot hold a NUL/],
  ["env: [A=1]", /env: Write a section of keys and values/],
  ['env: { PATH: "/opt/bin:${PATH}" }', /env.PATH: The gateway would fill in \$\{PATH\}.* write \$PATH/],
  ["setupEnv: { PATH: /opt/bin }", /setupEnv: A task has one PATH/],
  ["start: cd ${PWD}", /start: The gateway would fill in \$\{PWD\}/],
  ["forward: { 443: 'a.example:443' }", /forward.443: Write a port from 1024/],
  ["forward: { 24681: 'a.example:443' }", /forward.24681: The gateway's proxy has this port/],
  ["forward: { 5432: 5432 }", /forward.5432: Write a host and its port/],
  ["forward: { 5432: a.example }", /forward.5432: Write a host and its port/],
])("%s is refused with its fix", (keys, message) => {
  expect(() => load(keys)).toThrow(message);
});

test("a repository's secrets are all of setupEnv, and what variables and files put into env", () => {
  const env = 'env: { A: "db://u:${PASSWORD}@db", B: "${file:secret}", C: "${UNSET:-fallback}", D: literal }';
  const config = load(`${env}\nsetupEnv: { E: written-out }`, { PASSWORD: "from-a-variable" });
  expect(secretsOfRepository(config, "app")).toEqual(["written-out", "from-a-variable", "from-a-file"]);
});
