import { createReadStream } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { z } from "zod";
import { refuseRequest } from "../../egress/listener.ts";
import { CallRefused } from "../../egress/model-errors.ts";
import { readBody } from "../../egress/model-request.ts";
import type { GitOrigin } from "../../egress/origin.ts";
import { onHost } from "../../environments/run.ts";
import { logIfFault, messageOf } from "../../rpc/errors.ts";
import { parseOrSkip } from "../../rpc/message.ts";
import type { CheckoutRecord } from "../../store/tables/checkouts.ts";
import type { CheckoutContext } from "../context.ts";
import { inTurn, runProgram } from "../programs.ts";
import { allowedRepository } from "../repositories.ts";
import { downloadLfs } from "./lfs.ts";
import { gitProgram } from "./remote-git.ts";
import { findServed, type Served } from "./submodules.ts";

const MAX_REQUEST_BYTES = 32 * 2 ** 20;
const SERVICE = /^(.*?)\/(info\/refs|git-upload-pack|git-receive-pack|info\/lfs\/.*)$/;
const LFS_OBJECT = /^info\/lfs\/objects\/([0-9a-f]{64})\/(\d{1,15})$/;
const READ_ONLY =
  "This origin is read-only. Leave the work in the checkout: its user pushes it through acp-gateway.";
const name = "The fetch";

const lfsBatch = z.object({
  operation: z.string(),
  objects: z.array(z.object({ oid: z.string().regex(/^[0-9a-f]{64}$/), size: z.int().min(0) })).max(1000),
});

interface Call extends Served {
  /** The repository's URL on the listener. */
  url: string;
  request: IncomingMessage;
  response: ServerResponse;
  body: Buffer;
  signal: AbortSignal;
}

/** Answers git and git-lfs in one checkout from the mirrors, so that a fetch there needs no credential. */
export class Origin implements GitOrigin {
  constructor(
    private readonly context: CheckoutContext,
    private readonly record: CheckoutRecord,
  ) {}

  async serve(request: IncomingMessage, response: ServerResponse): Promise<boolean> {
    const { context, record } = this;
    const [path = "", query = ""] = (request.url ?? "").split("?");
    const [, route = "", service = ""] = SERVICE.exec(path) ?? [];
    const own = allowedRepository(context.config, record);
    if (!own || !service) return false;
    const share = context.shares.of(record.owner);
    const hangUp = new AbortController();
    const { signal } = hangUp;
    response.once("close", () => hangUp.abort(new CallRefused(499, "Git has left.")));
    using memory = share.incoming.reserve();
    try {
      return await inTurn(share.originPrograms, signal, async () => {
        const served = await findServed(context, record, own, route, signal);
        if (!served) return false;
        if (`${service}${query}`.includes("git-receive-pack")) throw new CallRefused(403, READ_ONLY);
        const body = await readBody(request, memory, share.pacer);
        const url = `http://${request.headers.host}${route}`;
        await this.answer(service, { ...served, url, request, response, body, signal });
        return true;
      });
    } catch (error) {
      if (response.headersSent) response.destroy();
      else refuseRequest(response, error instanceof CallRefused ? error.status : 502, messageOf(error));
      if (!(error instanceof CallRefused) && !signal.aborted) logIfFault(error);
      return true;
    }
  }

  private answer(service: string, call: Call): Promise<void> {
    if (service === "info/refs") return this.advertise(call);
    if (service === "git-upload-pack") return this.sendPack(call);
    if (service === "info/lfs/objects/batch") return this.listLargeFiles(call);
    const [, oid, size] = LFS_OBJECT.exec(service) ?? [];
    if (oid) return this.sendLargeFile(call, oid, Number(size));
    throw new CallRefused(404, READ_ONLY);
  }

  private async advertise(call: Call): Promise<void> {
    const { mirror, pinned, request, response, signal } = call;
    await mirror.update({ signal });
    for (const commit of new Set(pinned)) await mirror.find(commit, { signal }).catch(logIfFault);
    response.writeHead(200, { "content-type": "application/x-git-upload-pack-advertisement" });
    if (!isVersion2(request)) response.write("001e# service=git-upload-pack\n0000");
    await this.uploadPack(call, ["--advertise-refs"]);
  }

  private async sendPack(call: Call): Promise<void> {
    const { request, response, body } = call;
    const isZipped = request.headers["content-encoding"] === "gzip";
    const unzipping = isZipped && promisify(gunzip)(body, { maxOutputLength: MAX_REQUEST_BYTES });
    const input = await (unzipping || Promise.resolve(body)).catch(() => {
      throw new CallRefused(400, "The request is not gzip of up to 32 MB.");
    });
    response.writeHead(200, { "content-type": "application/x-git-upload-pack-result" });
    await this.uploadPack(call, [], input);
  }

  /** It reads what an agent sends, so it gets none of the gateway's variables. */
  private async uploadPack({ mirror, request, response, signal }: Call, flags: string[], input?: Buffer) {
    const { folder } = mirror;
    const args = ["-c", "safe.directory=*", "upload-pack", "--strict", "--stateless-rpc", ...flags, folder];
    const env = { GIT_CONFIG_NOSYSTEM: "1", GIT_PROTOCOL: isVersion2(request) ? "version=2" : "" };
    const program = onHost([gitProgram(), ...args], { variables: env });
    await runProgram(this.context, program, { name, signal, input, output: response });
    response.end();
  }

  private async listLargeFiles({ url, response, body }: Call): Promise<void> {
    const { operation, objects = [] } = lfsBatch.safeParse(parseOrSkip(String(body))).data ?? {};
    const linked = objects.map(({ oid, size }) => {
      const download = { href: `${url}/info/lfs/objects/${oid}/${size}` };
      return { oid, size, authenticated: true, actions: { download } };
    });
    response.writeHead(operation === "download" ? 200 : 403, {
      "content-type": "application/vnd.git-lfs+json",
    });
    response.end(JSON.stringify(operation === "download" ? { objects: linked } : { message: READ_ONLY }));
  }

  private async sendLargeFile({ mirror, response, signal }: Call, oid: string, size: number): Promise<void> {
    const file = await downloadLfs(mirror, { oid, size }, { name, signal });
    response.writeHead(200, { "content-type": "application/octet-stream" });
    await pipeline(createReadStream(file), response);
  }
}

function isVersion2({ headers }: IncomingMessage): boolean {
  return String(headers["git-protocol"]).split(":").includes("version=2");
}
