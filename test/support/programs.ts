import path from "node:path";
import { fileURLToPath } from "node:url";
import { textOfFile } from "../../src/launch/homes/home.ts";
import type { ModelStub } from "./servers/model.ts";

const BIN = fileURLToPath(new URL("../programs/node_modules/.bin", import.meta.url));

/** A program that test/programs pins: an agent, acpx or node. */
export const program = (name: string) => path.join(BIN, name);

/** A PATH on which those programs, and the Node that they need, come first. */
export const PROGRAMS_PATH = [BIN, process.env.PATH].join(path.delimiter);

export const MODEL_KEY = "stub-model-key";

/**
 * The config of each real agent, pointed at the stub. Give the gateway named users or a scratch HOME:
 * a lone user's agents keep their sessions in the real home, and follow its settings.
 */
export function realAgents({ url }: Pick<ModelStub, "url">, moreCodexSettings = {}) {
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
      home: { files: { ".codex/config.toml": { ...codexSettings(url), ...moreCodexSettings } } },
    },
  };
}

/** The same for the agents that the image and most tests leave out. Run them with the network enforced. */
export function moreAgents({ url }: Pick<ModelStub, "url">) {
  const agent = (preset, env) => ({ preset, pool: { warm: 0 }, env: { PATH: PROGRAMS_PATH, ...env } });
  const base = `${url}/v1`;
  return {
    opencode: agent("opencode", { ANTHROPIC_API_KEY: MODEL_KEY, ANTHROPIC_BASE_URL: base }),
    qwen: agent("qwen", {
      OPENAI_API_KEY: MODEL_KEY,
      OPENAI_BASE_URL: base,
      OPENAI_MODEL: "qwen3-coder-plus",
    }),
    copilot: agent("copilot", {
      COPILOT_PROVIDER_API_KEY: MODEL_KEY,
      COPILOT_PROVIDER_BASE_URL: base,
      COPILOT_MODEL: "claude-sonnet-4.5",
    }),
  };
}

/** An agent's `home.files`, as the files that a lone user would keep in a test gateway's HOME. */
export function ownSettings({ home: { files = {} } = {} }) {
  return Object.fromEntries(
    Object.entries(files).map(([name, content]) => [`home/${name}`, textOfFile(name, content)]),
  );
}

const codexSettings = (url: string) => ({
  features: { plugins: false, apps: false },
  model_provider: "stub",
  model_providers: {
    stub: { name: "stub", base_url: `${url}/v1`, wire_api: "responses", requires_openai_auth: true },
  },
});
