import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import { onTestFinished } from "vitest";

/** Real forges give up to 100. With so few, every test of a list is a test of paging. */
const GREATEST_PAGE = 3;

/**
 * Serves git and an API on one origin, which it gives, until the test ends. If `answer` throws, the test fails.
 *
 *   gitPaths          the name on `remote`, a `gitServer`, of each repository, as in `{"/team/app.git": "app"}`
 *   isToken(text)     whether git may use it as its password
 *   answer(request)   is given `{method, url, headers, body}`, and gives `{status, headers, json}` or `{text}`
 *   onAnswer(request, status)
 */
export async function stubServer({ remote, model, gitPaths, isToken, answer, onAnswer = () => {} }) {
  const failures = [];
  const server = createServer(async (incoming, response) => {
    const { method, headers } = incoming;
    try {
      model.followBranches();
      const [, gitPath, rest] = /^(.*?\.git)(\/.*)/.exec(incoming.url) ?? [];
      if (gitPaths[gitPath]) return forwardGit(incoming, response, `/${gitPaths[gitPath]}.git${rest}`);
      const chunks = await incoming.toArray().catch(() => undefined);
      if (!chunks) return;
      const body = chunks.length > 0 ? JSON.parse(Buffer.concat(chunks)) : undefined;
      const request = { method, headers, body, url: new URL(`http://${headers.host}${incoming.url}`) };
      onAnswer(request, send(request, response, answer(request)));
    } catch (error) {
      failures.push(new Error(`${method} ${incoming.url}: ${error.message}`, { cause: error }));
      response.writeHead(500).end();
    }
  });

  function forwardGit(incoming, response, path) {
    const login = Buffer.from(incoming.headers.authorization?.replace(/^Basic /, "") ?? "", "base64");
    if (!isToken(String(login).replace(/^.*?:/, "")))
      return response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    const headers = { ...incoming.headers, authorization: `Basic ${btoa(`stub:${remote.token}`)}` };
    const onward = httpRequest(new URL(path, remote.url), { method: incoming.method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(onward.on("error", () => response.destroy()));
  }

  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
    if (failures.length > 0) throw failures[0];
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/** Finds the key of `routes`, such as `GET /issues/{number}`, that fits. It throws if none does. */
export function routeOf(routes, method, path) {
  for (const route of Object.keys(routes)) {
    const found = new RegExp(`^${route.replaceAll(/\{(\w+)\}/g, "(?<$1>[^/]+)")}$`).exec(`${method} ${path}`);
    if (!found) continue;
    const params = Object.entries(found.groups ?? {}).map(([name, value]) => [
      name,
      decodeURIComponent(value),
    ]);
    return { route, params: Object.fromEntries(params) };
  }
  throw new Error("The stub has no such route.");
}

/** The answer with the page that the URL asks for. `wrap` is for a list that comes inside an object. */
export function pageOf(url, items, shape, wrap = (list) => list) {
  const page = Number(url.searchParams.get("page") ?? 1);
  const size = Math.min(url.searchParams.get("per_page") ?? GREATEST_PAGE, GREATEST_PAGE);
  const last = Math.ceil(items.length / size);
  const pages = {
    ...(page > 1 && { prev: page - 1, first: 1 }),
    ...(page < last && { next: page + 1, last }),
  };
  const links = Object.entries(pages).map(([rel, number]) => {
    const target = new URL(url);
    target.searchParams.set("page", number);
    return `<${target}>; rel="${rel}"`;
  });
  return {
    json: wrap(items.slice((page - 1) * size, page * size).map((item) => shape(item))),
    headers: links.length > 0 ? { link: links.join(", ") } : {},
  };
}

/** `time` is `createdAt` or `updatedAt`. */
export function sorted(items, time, direction = "desc") {
  const ascending = items.toSorted((a, b) => a[time] - b[time] || a.id - b.id);
  return direction === "asc" ? ascending : ascending.reverse();
}

/** Gives the status. As on the real forges, the ETag is of the body alone: a full page keeps it when the list grows. */
function send(request, response, { status = 200, headers, json, text = JSON.stringify(json) ?? "" }) {
  const isCacheable = request.method === "GET" && status === 200;
  const etag = `W/"${createHash("sha256").update(text).digest("hex")}"`;
  const all = { ...headers, ...(isCacheable && { etag }) };
  if (isCacheable && request.headers["if-none-match"] === etag) response.writeHead(304, all).end();
  else
    response
      .writeHead(status, { ...all, "content-type": json ? "application/json" : "text/plain" })
      .end(text);
  return response.statusCode;
}
