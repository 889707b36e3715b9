import { isIP } from "node:net";
import { z } from "zod";
import { trimmed } from "./values.ts";
import { matchesWildcard } from "./wildcard.ts";

/** Where a connection goes. `name` is a name or an address as a URL spells it, so IPv6 has its brackets. */
export interface Host {
  name: string;
  port: number;
}

export interface HostPattern {
  /** It may start with `*`. */
  name: string;
  port?: number | "*";
}

/** Of the listener, inside each network namespace. It is one that a project's own servers are unlikely to want. */
export const PROXY_PORT = 24681;

const WEB_PORTS = [80, 443];
const NAME = /^(?!.{254})([\w-]+\.)*[\w-]+$/;
const AUTHORITY = /^(\[[\da-f:.]+\]|[^\s:/\\@?#%[\]*]+):(\d{1,5})$/i;
const IPV4_IN_IPV6 = /^\[::ffff:(\w+):(\w+)\]$/;

/** The text of a `HostPattern`. */
export const hostPattern = z
  .string()
  .trim()
  .refine(
    parsePattern,
    'write a host with no scheme or path, such as example.com, "*.example.com" or "example.com:8443"',
  );

/** The text of a `Host`. */
export const hostAndPort = trimmed.refine(parseHost, 'write a host and its port, such as "db.internal:5432"');

/** Reads `name:port`. Each way to spell a host, such as `0x7f.1` or `EXAMPLE.com.`, comes out as one. */
export function parseHost(authority: string): Host | undefined {
  const [, spelled, digits] = AUTHORITY.exec(authority) ?? [];
  const port = Number(digits);
  if (!(port > 0 && port < 2 ** 16) || !URL.canParse(`http://${spelled}`)) return undefined;
  const name = new URL(`http://${spelled}`).hostname.replace(/\.$/, "");
  const [, high, low = ""] = IPV4_IN_IPV6.exec(name) ?? [];
  if (high) return parseHost(`0x${high}${low.padStart(4, "0")}:${port}`);
  return NAME.test(name) || addressIn(name) ? { name, port } : undefined;
}

export function hostOf({ hostname, port, protocol }: URL): Host | undefined {
  return parseHost(`${hostname}:${port || (protocol === "https:" ? 443 : 80)}`);
}

/** The host as a rule would name it. */
export function formatHost({ name, port }: Host): string {
  return WEB_PORTS.includes(port) ? name : `${name}:${port}`;
}

/** The IP address, if that is what the name is. */
export function addressIn(name: string): string | undefined {
  const bare = name.replace(/^\[(.*)\]$/, "$1");
  return isIP(bare) ? bare : undefined;
}

export function parsePattern(text: string): HostPattern | undefined {
  // `*example.com` would take in strangers' domains, and so would a `*` further on, as in `10.0.*`.
  const [, wildcard = "", rest = "", port] =
    /^(\*(?:[.-](?!:|$)|(?=:|$)))?(.*?)(?::(\d+|\*))?$/s.exec(text) ?? [];
  const host = parseHost(`${wildcard === "*" ? "any" : rest}:${port === "*" ? 80 : (port ?? 80)}`);
  if (!host || (wildcard && addressIn(host.name))) return undefined;
  return {
    name: wildcard === "*" ? wildcard : wildcard + host.name,
    port: port === undefined || port === "*" ? port : host.port,
  };
}

export function matchesHost({ name, port }: HostPattern, host: Host): boolean {
  const isPort = port === undefined ? WEB_PORTS.includes(host.port) : port === "*" || port === host.port;
  return isPort && matchesWildcard(name, host.name);
}
