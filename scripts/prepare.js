// npm runs this after an install in a checkout, before a pack, and when it installs from a git URL.
import { execSync } from "node:child_process";
import { existsSync, lstatSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";

const { env } = process;

if (env.npm_config_global === "true" && env._PACOTE_NO_PREPARE_) undoGlobalLink();
if (!existsSync("node_modules/typescript")) {
  run("npm ci --global=false --include=dev --ignore-scripts --no-audit --no-fund --no-dry-run");
}
run("npm run build --global=false");

/**
 * To prepare a git URL, npm runs `npm install` in a temporary clone. Under `--global` that installs no
 * devDependencies, and replaces the package's final folder with a link to the clone, which is then deleted.
 * This puts the folder back. It is still empty, because package.json bundles one dependency: npm unpacks a
 * package that has a bundle before it starts on that package's other dependencies.
 */
function undoGlobalLink() {
  const folder = join(env.npm_config_global_prefix, "lib", "node_modules", env.npm_package_name);
  if (!lstatSync(folder, { throwIfNoEntry: false })?.isSymbolicLink()) return;
  if (realpathSync(folder) !== realpathSync(".")) return;
  unlinkSync(folder);
  mkdirSync(folder);
}

function run(command) {
  execSync(command, { stdio: "inherit" });
}
