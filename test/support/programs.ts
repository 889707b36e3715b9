import path from "node:path";
import { fileURLToPath } from "node:url";
import type { ModelStub } from "./model.ts";

const BIN = fileURLToPath(new URL("../programs/node_modules/.bin", import.meta.url));

/** A program that test/programs pins: gemini, claude-agent-acp, codex-acp, acpx or node. */
export const program = (name: string) => path.join(BIN, name);

/** A PATH on which those programs, and the Node that they need, come first. */
export const PROGRAMS_PATH = [BIN, process.env.PATH].join(path.delimiter);

export const MODEL_KEY = "stub-model-key";

/**
 * The config of each real agent, pointed at the stub. Give the gateway named users or a scratch HOME:
 * a lone user's agents keep their sessions in the real home, and follow its settings.
 */
export function realAgents({ url }: Pick<ModelStub, "url">) {
  const common = { pool: { warm: 0 } };
  return {
    gemini: {
      ...common,
      preset: "gemini",
      // Naming a model skips the call that chooses one.
      defaultModel: "gemini-2.5-pro",
      env: { PATH: PROGRAMS_PATH, GEMINI_API_KEY: MODEL_KEY, GOOGLE_GEMINI_BASE_URL: url },
    },
    claude: {
      ...common,
      preset: "claude",
      env: { PATH: PROGRAMS_PATH, ANTHROPIC_API_KEY: MODEL_KEY, ANTHROPIC_BASE_URL: url },
    },
    codex: {
      ...common,
      preset: "codex",
      env: { PATH: PROGRAMS_PATH, OPENAI_API_KEY: MODEL_KEY },
      home: { files: { ".codex/config.toml": codexSettings(url) } },
    },
  };
}

const codexSettings = (url: string) => ({
  features: { plugins: false, apps: false },
  model: "stub",
  model_provider: "stub",
  model_providers: {
    stub: { name: "stub", base_url: `${url}/v1`, wire_api: "responses", requires_openai_auth: true },
  },
});
