// Keeps imports pointing down, processes behind the environments, and agents' names out of the core.
// Run it from the package's root.
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { isBuiltin } from "node:module";
import { basename, dirname, join, sep } from "node:path";

/** The other folders that each one may import. */
const BELOW = {
  cli: ["routes", "src", "agents", "client"],
  routes: ["src", "agents", "client"],
  src: ["agents", "client"],
  agents: [],
  console: ["client"],
  client: [],
};

/** Inside src/, from the top down. Each may import only what is after it, types included. */
const CORE = `check.ts metrics.ts reloads.ts gateway.ts wiring.ts sweep-interval.ts logger.ts
  telemetry erasure cluster triggers schedules runs pull-requests notifications webhooks streams connections sessions checkouts workers resources forges egress usage launch policy tokens store users config environments files
  async rpc audit.ts faults.ts package.ts`.split(/\s+/);

const IMPORT = /\b(?:from|import|require)\s*\(?\s*["']([^"'\s]+)["']/g;
const FASTIFY = /^@?fastify\b/;
const SERVER_PACKAGE = /^(@?fastify\b.*|execa|libsql|pg|pino|acp-gateway)$/;

/** The rest of the server starts no process and reads no /proc, but through the files directly in src/environments. */
const BACKENDS = ["local", "guest", "containers"].map((name) => join("src/environments", name, sep));
const PROCESS_WORK =
  /["'`]\/proc\/|child_process|["']execa["']|process\.kill\b|\.pid\b|environments\/(local|guest|containers)\//;

/** These name the formats of model APIs, one of which shares its name with an agent. */
const NAMES_FORMATS = ["src/config/model-api-schema.ts", "src/egress/model-formats.ts"];

const agentNames = readdirSync("agents")
  .filter((file) => file.endsWith(".yaml"))
  .map((file) => basename(file, ".yaml"));

const faults = Object.keys(BELOW).flatMap((layer) => filesIn(layer).flatMap((file) => faultsIn(file, layer)));
for (const fault of faults) console.error(fault);
process.exitCode = faults.length > 0 ? 1 : 0;

function filesIn(folder) {
  const paths = existsSync(folder) ? readdirSync(folder, { recursive: true }) : [];
  // A build tool's config runs in Node, whatever it builds.
  const checked = paths.filter((path) => !/node_modules|\.config\.ts$/.test(path));
  return checked.map((path) => join(folder, path)).filter((path) => statSync(path).isFile());
}

function faultsIn(file, layer) {
  const lines = readFileSync(file, "utf8").split("\n");
  return lines.flatMap((line, index) => {
    const imports = /\.[jt]sx?$/.test(file) ? [...line.matchAll(IMPORT)] : [];
    const found = [
      ...imports.map(([, target]) => importFault(target, file, layer)),
      nameFault(line, file, layer),
      processFault(line, file, layer),
    ];
    return found.filter(Boolean).map((fault) => `${file}:${index + 1}: ${fault}`);
  });
}

function importFault(target, file, layer) {
  if (target.startsWith(".")) {
    const [folder, part] = join(dirname(file), target).split(sep);
    if (layer === "src" && folder === "src") return orderFault(file.split(sep)[1], part);
    return folder !== layer && !BELOW[layer].includes(folder) && `${layer}/ may not import ${folder}`;
  }
  if (layer === "src") return FASTIFY.test(target) && "Fastify belongs in routes/";
  const inBrowser = layer === "client" || layer === "console";
  return inBrowser && (isBuiltin(target) || SERVER_PACKAGE.test(target)) && `a browser has no ${target}`;
}

function orderFault(from, to) {
  const unplaced = [from, to].find((part) => !CORE.includes(part));
  if (unplaced) return `give src/${unplaced} its place in scripts/check-layers.js`;
  return CORE.indexOf(to) < CORE.indexOf(from) && `src/${from} may not import src/${to}, which is above it`;
}

function processFault(line, file, layer) {
  const isAbove =
    ["src", "routes", "cli"].includes(layer) && !BACKENDS.some((folder) => file.startsWith(folder));
  return isAbove && PROCESS_WORK.test(line) && "only a backend deals with processes; use src/environments";
}

function nameFault(line, file, layer) {
  const text = NAMES_FORMATS.includes(file) ? line.replace(/"gemini"|gemini:/, "") : line;
  const name =
    ["src", "routes"].includes(layer) && agentNames.find((agent) => text.toLowerCase().includes(agent));
  return name && `"${name}" names an agent; put what is particular to it in its preset`;
}
