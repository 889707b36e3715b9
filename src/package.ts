import { createRequire } from "node:module";
import { dirname } from "node:path";

const require = createRequire(import.meta.url);

// A package can name itself, which finds the same file from src/ and from dist/src/.
const manifest = require.resolve("acp-gateway/package.json");

/** The folder that holds package.json, the presets and dist/. */
export const packageRoot: string = dirname(manifest);

export const version: string = require(manifest).version;
