import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";
import type Docker from "dockerode";
import { fieldsOf } from "../../../rpc/message.ts";
import type { Hooks } from "../../environment.ts";
import { reasonOf } from "./errors.ts";

const DOCKER_HUB = "index.docker.io";

interface PullEvent {
  id?: string;
  status?: string;
  error?: string;
  progressDetail?: { current?: number; total?: number };
}

/** Pulls an image, with the login that `docker login` has saved for its registry. */
export async function pull(docker: Docker, image: string, { onProgress, signal }: Hooks): Promise<void> {
  onProgress?.(`Pulling ${image}`);
  const layers = new Map<string | undefined, PullEvent["progressDetail"]>();
  const report = ({ id, status, progressDetail }: PullEvent) => {
    if (status !== "Downloading") return;
    layers.set(id, progressDetail);
    const megabytes = (key: "current" | "total") =>
      Math.round([...layers.values()].reduce((sum, layer) => sum + (layer?.[key] ?? 0), 0) / 2 ** 20);
    onProgress?.(`Pulling ${image}: ${megabytes("current")} of ${megabytes("total")} MB`);
  };
  try {
    const stream = await docker.pull(image, { authconfig: await loginFor(image), abortSignal: signal });
    const events = await new Promise<PullEvent[]>((resolve, reject) =>
      docker.modem.followProgress(stream, (error, all) => (error ? reject(error) : resolve(all)), report),
    );
    const failure = events.find(({ error }) => error);
    if (failure) throw new Error(failure.error);
  } catch (error) {
    throw new Error(
      `The image ${image} could not be pulled: ${reasonOf(error)}\nCheck its name. For a private registry, give the ` +
        "gateway the config.json that docker login writes, or pull the image on the engine's machine.",
    );
  }
}

async function loginFor(image: string): Promise<Docker.AuthConfig | undefined> {
  const folder = process.env.DOCKER_CONFIG ?? path.join(homedir(), ".docker");
  const text = await readFile(path.join(folder, "config.json"), "utf8").catch(() => "{}");
  const registry = /^(localhost|[^/]*[.:][^/]*)\//.exec(image)?.[1] ?? DOCKER_HUB;
  const hostOf = (name: string) => name.replace(/^\w+:\/\/|\/.*/g, "").replace(/^docker\.io$/, DOCKER_HUB);
  const logins = Object.entries(fieldsOf(parse(text, folder).auths));
  const [serveraddress, login] = logins.find(([name]) => hostOf(name) === hostOf(registry)) ?? [];
  const [username, ...password] = Buffer.from(String(fieldsOf(login).auth ?? ""), "base64")
    .toString()
    .split(":");
  return serveraddress && username ? { serveraddress, username, password: password.join(":") } : undefined;
}

/** JSON's own error would quote the file, and so a password. */
function parse(text: string, folder: string) {
  try {
    return fieldsOf(JSON.parse(text));
  } catch {
    throw new Error(`config.json in ${folder} is not JSON.`);
  }
}
