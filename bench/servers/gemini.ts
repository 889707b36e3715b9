import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { delimiter, join, resolve } from "node:path";
import { APIS } from "../../test/support/servers/model-apis.ts";
import type { Program } from "../clients/transports.ts";
import { afterSuite, scratch } from "./scratch.ts";

const BIN = resolve("test/programs/node_modules/.bin");
const MODEL = "gemini-2.5-pro";
const QUIET = {
  general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
  privacy: { usageStatisticsEnabled: false },
  telemetry: { enabled: false },
};

/** The real Gemini CLI against a stub of its model's API: as a bare program, and as the gateway's preset. */
export async function realGemini(): Promise<{ program: Program; config: object }> {
  const model = createServer((request, response) => {
    const stream = APIS.find(({ path }) => path.test(request.url?.split("?")[0] ?? ""))?.stream({
      text: ["Hello."],
    });
    const events = stream
      ? [...stream.body, ...stream.end].map((event) => `data: ${JSON.stringify(event)}\n\n`)
      : [];
    request
      .resume()
      .on("end", () =>
        response.writeHead(stream ? 200 : 404, { "content-type": "text/event-stream" }).end(events.join("")),
      );
  });
  await once(model.listen(0, "127.0.0.1"), "listening");
  afterSuite(() => model.close().closeAllConnections());

  const env = {
    PATH: [BIN, process.env.PATH].join(delimiter),
    GEMINI_API_KEY: "stub-model-key",
    GOOGLE_GEMINI_BASE_URL: `http://127.0.0.1:${(model.address() as AddressInfo).port}`,
  };
  const home = scratch();
  mkdirSync(join(home, ".gemini"));
  writeFileSync(join(home, ".gemini/settings.json"), JSON.stringify(QUIET));
  const bare = { ...env, HOME: home, GEMINI_CLI_HOME: home, GEMINI_CLI_NO_RELAUNCH: "true" };
  return {
    program: { command: join(BIN, "gemini"), args: ["--acp", "-m", MODEL], env: bare },
    config: { agents: { gemini: { preset: "gemini", defaultModel: MODEL, env } } },
  };
}
