import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { onTestFinished } from "vitest";
import { folderWith } from "../folder.ts";
import { gitServer } from "./git-server.ts";
import { site } from "./site.ts";

/**
 * Servers on loopback, the `policy` that decides them, and a shell `script` that tries each one and writes what
 * happened to report.txt. npm goes through a tunnel with TLS, and git by plain HTTP.
 */
export async function downloads() {
  const [registry, remote] = [await npmRegistry(), await gitServer({ "README.md": "cloned\n" })];
  const [approved, refused] = [await gitServer({ "README.md": "approved\n" }), await site()];
  const asked = new URL(approved.url);
  const clone = ({ url, token }, folder) =>
    `git clone --quiet ${url.replace("//", `//git:${token}@`)} ${folder} && cat ${folder}/README.md`;
  const rules = [
    { host: registry.host, action: "allow" },
    { host: new URL(remote.url).host, action: "allow" },
    { host: asked.host, action: "ask" },
  ];
  // The question comes first: Codex may end its turn during a slow command, and nobody is asked after that.
  const script = `exec > report.txt 2>&1
${clone(approved, "approved")}
printf %s '${registry.certificate}' > registry.crt
mkdir app && echo {} > app/package.json
npm install --prefix app --silent --no-audit --fetch-retries 0 --cafile registry.crt --registry https://${registry.host} greeting
node -p 'require("./app/node_modules/greeting")'
${clone(remote, "clone")}
git ls-remote ${refused.url}/app.git
node -e 'net.connect(${refused.port}, "${refused.address}").on("connect", process.exit).on("error", ({ code }) => console.log(code))'
`;
  const report = new RegExp(
    `^approved\ninstalled\ncloned\nremote: acp-gateway refused the connection to ${refused.host}: .*policy.network.*\n.*403\nECONNREFUSED\n?$`,
  );
  return { policy: { network: "deny", rules }, script, report, asked, refused };
}

/** Serves the one package `greeting`, with a certificate of its own. */
async function npmRegistry() {
  const manifest = { name: "greeting", version: "1.0.0" };
  const cwd = folderWith({
    "package/package.json": JSON.stringify(manifest),
    "package/index.js": 'module.exports = "installed";',
  });
  const run = (line) => execFileSync("sh", ["-c", line], { cwd, stdio: "pipe" });
  const tarball = run("tar -cz package");
  run(
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry -addext subjectAltName=DNS:localhost -keyout key -out cert",
  );
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(`${cwd}/${name}`, "utf8"));
  const server = createServer({ key, cert }, ({ url, headers }, response) => {
    const versions = { "1.0.0": { ...manifest, dist: { tarball: `https://${headers.host}/greeting.tgz` } } };
    if (url === "/greeting")
      response.end(JSON.stringify({ name: "greeting", "dist-tags": { latest: "1.0.0" }, versions }));
    else response.writeHead(url === "/greeting.tgz" ? 200 : 404).end(tarball);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { host: `localhost:${server.address().port}`, certificate: cert };
}
