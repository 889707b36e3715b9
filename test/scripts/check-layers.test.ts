import { spawnSync } from "node:child_process";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { folderWith } from "../support/folder.ts";

function checkLayers(files) {
  const cwd = folderWith({ "agents/gemini.yaml": "command: gemini", ...files });
  return spawnSync(process.execPath, [resolve("scripts/check-layers.js")], { cwd, encoding: "utf8" });
}

test("imports that point down pass", () => {
  const files = {
    "cli/main.ts": 'import "../routes/index.ts";\nawait import("../agents/gemini/run.ts");',
    "routes/index.ts": 'import fastify from "fastify";\nimport "../src/pool.ts";',
    "src/sessions/a.ts": 'import "../workers/b.ts";\nimport "./c.ts";',
    "console/app.tsx": 'import "../client/index.ts";\nimport "react";',
    "console/vite.config.ts": 'import "node:path";',
  };
  expect(checkLayers(files)).toMatchObject({ status: 0, stderr: "" });
});

test.each([
  ["src/a/b.ts", 'import type { X } from "../../routes/x.ts";', "src/ may not import routes"],
  [
    "src/workers/a.ts",
    'import type { X } from "../sessions/x.ts";',
    "src/workers may not import src/sessions",
  ],
  ["src/rpc/a.ts", 'import type { X } from "../gateway.ts";', "src/rpc may not import src/gateway.ts"],
  ["src/workers/a.ts", 'import { spawn } from "node:child_process";', "only a backend"],
  ["src/resources/a.ts", 'readFileSync("/proc/meminfo");', "only a backend"],
  ["routes/a.ts", 'import "../src/environments/local/view.ts";', "only a backend"],
  ["src/new/a.ts", 'import "../rpc/x.ts";', "give src/new its place"],
  ["routes/a.ts", 'export * from "../cli/x.ts";', "routes/ may not import cli"],
  ["agents/a/b.ts", 'await import("../../src/x.ts");', "agents/ may not import src"],
  ["console/a.tsx", '} from "../src/x.ts";', "console/ may not import src"],
  ["src/a.ts", 'import cors from "@fastify/cors";', "Fastify belongs in routes/"],
  ["client/a.ts", 'import "fs";', "a browser has no fs"],
  ["client/a.ts", 'import { pino } from "pino";', "a browser has no pino"],
  ["routes/a.ts", "const isGemini = true;", '"gemini" names an agent'],
])("%s may not hold %s", (file, line, fault) => {
  const { status, stderr } = checkLayers({ [file]: `// first line\n${line}` });
  expect(stderr).toContain(`${file}:2: ${fault}`);
  expect(status).toBe(1);
});
