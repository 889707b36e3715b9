import { once } from "node:events";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { build } from "vite";
import { onTestFinished } from "vitest";

export const ROOT = fileURLToPath(new URL("../../../", import.meta.url));

/** What vite makes for a browser of a module with this source, as if it stood in the package's root. */
export async function bundle(source) {
  const input = `${ROOT}page.js`;
  const page = {
    name: "page",
    resolveId: (id) => (id === input ? id : null),
    load: (id) => (id === input ? source : null),
  };
  const { output } = await build({
    ...{ root: ROOT, configFile: false, logLevel: "error", plugins: [page] },
    build: { write: false, rolldownOptions: { input, preserveEntrySignatures: "strict" } },
  });
  return output[0];
}

/** Serves a page that runs the code, until the test ends. Gives its origin. */
export async function site(code) {
  const server = createServer(({ url }, response) => {
    if (url === "/page.js") response.writeHead(200, { "content-type": "text/javascript" }).end(code);
    else
      response.end(
        '<!doctype html><meta charset="utf-8"><div id="root"></div><script type="module" src="/page.js"></script>',
      );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
