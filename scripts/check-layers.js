// Keeps imports pointing down and agents' names out of the core. Run it from the package's root.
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

const IMPORT = /\b(?:from|import|require)\s*\(?\s*["']([^"'\s]+)["']/g;
const FASTIFY = /^@?fastify\b/;
const SERVER_PACKAGE = /^(@?fastify\b.*|execa|libsql|pg|pino|acp-gateway)$/;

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
    const found = [...imports.map(([, target]) => importFault(target, file, layer)), nameFault(line, layer)];
    return found.filter(Boolean).map((fault) => `${file}:${index + 1}: ${fault}`);
  });
}

function importFault(target, file, layer) {
  if (target.startsWith(".")) {
    const [folder] = join(dirname(file), target).split(sep);
    return folder !== layer && !BELOW[layer].includes(folder) && `${layer}/ may not import ${folder}`;
  }
  if (layer === "src") return FASTIFY.test(target) && "Fastify belongs in routes/";
  const inBrowser = layer === "client" || layer === "console";
  return inBrowser && (isBuiltin(target) || SERVER_PACKAGE.test(target)) && `a browser has no ${target}`;
}

function nameFault(line, layer) {
  const name =
    ["src", "routes"].includes(layer) && agentNames.find((agent) => line.toLowerCase().includes(agent));
  return name && `"${name}" names an agent; put what is particular to it in its preset`;
}
