import type { IncomingMessage, ServerResponse } from "node:http";
import { ignore } from "../async/waiting.ts";
import type { McpServers } from "../config/mcp-schema.ts";
import { MCP_PATH } from "../launch/house-rules.ts";
import { fieldsOf } from "../rpc/message.ts";
import type { Share } from "../users/shares.ts";
import { refuseRequest } from "./listener.ts";
import { CallRefused } from "./model-errors.ts";
import { readBody } from "./model-request.ts";
import { relayAnswer, secretsInUrl, sendUpstream } from "./model-upstream.ts";

const METHODS = ["GET", "POST", "DELETE"];
/** Those of MCP's Streamable HTTP. Any other could choose what the operator's secret is used for. */
const PASSED_HEADERS = /^(accept|content-type|last-event-id|mcp-.*)$/;
/** Charged to the user's pacer, as the bytes of JSON that take about as long. */
const CALL_COST = 16_384;

/** Passes a worker's requests to the operator's MCP servers, whose URLs and headers the worker never sees. */
export class McpProxy {
  constructor(
    private readonly servers: McpServers,
    private readonly share: Share,
  ) {}

  async request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const name = request.url?.slice(MCP_PATH.length) ?? "";
    const { url, headers: own = {} } = this.servers[name] ?? {};
    if (!url) return void response.writeHead(404).end();
    if (!METHODS.includes(request.method ?? "")) return void response.writeHead(405).end();
    const base = new URL(url);
    const passed = Object.entries(request.headers).filter(([header]) => PASSED_HEADERS.test(header));
    const headers = { ...Object.fromEntries(passed), ...own };

    const hangUp = new AbortController();
    const { signal } = hangUp;
    response.once("close", () => hangUp.abort());
    using memory = this.share.incoming.reserve();
    try {
      await this.share.pacer.admit(CALL_COST);
      const body = await readBody(request, memory, this.share.pacer);
      const path = base.pathname + base.search;
      const answer = await sendUpstream(request, { base, path, headers, body, signal });
      // It would send the agent to sign in by itself.
      delete answer.headers["www-authenticate"];
      // Some servers take their secret in the path, and an error page quotes that. A result may just share its words.
      const quoted = (answer.statusCode ?? 0) >= 400 ? [base.search, base.pathname] : [];
      const tokens = Object.values(own).map((value) => value.replace(/^(bearer|basic|token) +/i, ""));
      const keys = [...tokens, ...secretsInUrl(base), ...quoted];
      await relayAnswer(answer, response, { keys, signal, onChunk: ignore });
      response.end();
    } catch (error) {
      if (response.headersSent) return void response.destroy();
      // Only the code, since the message may name the operator's proxy with its password.
      const failure = `The MCP server ${name} cannot be reached (${fieldsOf(error).code ?? "no answer"}).`;
      const { status, message } = error instanceof CallRefused ? error : new CallRefused(502, failure);
      refuseRequest(response, status, message);
    }
  }
}
