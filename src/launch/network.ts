import { PROXY_PORT } from "../config/host.ts";
import { namedHosts } from "../policy/hosts.ts";
import type { LaunchSpec } from "./spec.ts";

export { PROXY_PORT };
export const PROXY_URL = `http://127.0.0.1:${PROXY_PORT}`;

const LOOPBACK = ["localhost", "127.0.0.1", "[::1]"];

/** A program's variables, with those that send its connections to the listener. */
export function withProxy(
  env: Record<string, string>,
  hosts: NonNullable<LaunchSpec["hosts"]>,
): Record<string, string> {
  // Loopback is the program's own, unless the policy uses that name for a server on the gateway's machine.
  const named = namedHosts(hosts);
  const own = LOOPBACK.filter((name) => !named.includes(name)).map((name) => name.replace(/[[\]]/g, ""));
  const variables = {
    HTTP_PROXY: PROXY_URL,
    HTTPS_PROXY: PROXY_URL,
    NO_PROXY: [...own, new URL(PROXY_URL).host].join(),
  };
  const lowerCase = Object.entries(variables).map(([name, value]) => [name.toLowerCase(), value]);
  return {
    ...env,
    ...variables,
    ...Object.fromEntries(lowerCase),
    NODE_USE_ENV_PROXY: "1",
    JAVA_TOOL_OPTIONS: javaOptions(env, named.some(isLoopback)),
  };
}

const isLoopback = (name: string) => LOOPBACK.includes(name) || name.startsWith("127.");

/** Java reads neither the proxy variables nor HOME. The program's own options come last, and so win. */
function javaOptions({ HOME, JAVA_TOOL_OPTIONS }: Record<string, string>, proxiesLoopback: boolean): string {
  const options = [
    ...["http", "https"].map(
      (scheme) => `-D${scheme}.proxyHost=127.0.0.1 -D${scheme}.proxyPort=${PROXY_PORT}`,
    ),
    // Java adds all of loopback to any list of exceptions but an empty one.
    proxiesLoopback && "-Dhttp.nonProxyHosts=",
    // Maven 3.9 ignores the above without this.
    "-Daether.connector.http.useSystemProperties=true",
    // Maven and Gradle keep their downloads there. Java takes double quotes as a shell does.
    `-Duser.home="${HOME?.replaceAll('"', `"'"'"`)}"`,
    JAVA_TOOL_OPTIONS,
  ];
  return options.filter(Boolean).join(" ");
}
