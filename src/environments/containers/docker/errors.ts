import { messageOf } from "../../../rpc/errors.ts";

/** As dockerode throws it. */
interface DockerError {
  code?: string;
  statusCode?: number;
  json?: { message?: string } | null;
}

/** The HTTP status, if the engine has answered. */
export function statusOf(error: unknown): number | undefined {
  return (error as DockerError).statusCode;
}

export function reasonOf(error: unknown): string {
  return (
    (error as DockerError).json?.message ?? messageOf(error).replace(/^\(HTTP code \d+\) [^-]*- /, "")
  ).trim();
}

/** Throws it again, with the fix. */
export function explain(error: unknown): never {
  const { code, statusCode } = error as DockerError;
  const where = process.env.DOCKER_HOST?.replace(/\/\/[^/]*@/, "//") ?? "its usual socket";
  if (statusCode) throw new Error(`Docker refused a container: ${reasonOf(error)}`);
  if (code === "EACCES")
    throw new Error(`The gateway may not use Docker at ${where}. Add its account to the socket's group.`);
  if (code) throw new Error(`Docker does not answer at ${where} (${code}). Start it, or set DOCKER_HOST.`);
  throw error;
}
