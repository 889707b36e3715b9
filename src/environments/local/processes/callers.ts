import { readFile } from "node:fs/promises";
import type { Socket } from "node:net";
import { endianness } from "node:os";
import ipaddr from "ipaddr.js";
import { sharedPass } from "../../../async/shared-pass.ts";
import type { Environment } from "../../environment.ts";
import { LocalEnvironment } from "../environment.ts";
import { holdingOf, openSockets } from "./trees.ts";

/** The inode that the kernel shows for a socket that its process has closed. */
const CLOSED = "0";
/** What goes before an IPv4 address on an IPv6 socket. */
const IPV4_IN_IPV6 = inWords(ipaddr.parse("::ffff:0:0").toByteArray().slice(0, 12));

/**
 * Gives a function that tells whether a program in one of these environments is at the other end of
 * a TCP connection. With no /proc it says no.
 */
export function callerCheck(environments: () => Environment[]): (socket: Socket) => Promise<boolean> {
  const local = () => environments().filter((each) => each instanceof LocalEnvironment);
  const held = sharedPass(async () => {
    const holdings = await Promise.all(local().map(holdingOf));
    return openSockets(holdings.flatMap(({ pids }) => pids));
  });
  const ipv4 = sharedPass(() => socketTable("tcp"));
  const ipv6 = sharedPass(() => socketTable("tcp6"));

  /** The inode of the other end. Undefined if that is on another machine. */
  async function peerOf(here: string, there: string): Promise<string | undefined> {
    const tables: Map<string, string>[] = [];
    for (const read of [ipv4, ipv6]) {
      const table = await read();
      const inode = table.get(`${there} ${here}`);
      if (inode !== undefined) return inode;
      if (table.size > 0) tables.push(table);
    }
    // A reset takes both ends out of the tables.
    const wasReset = tables.length > 0 && !tables.some((table) => table.has(`${here} ${there}`));
    return wasReset ? CLOSED : undefined;
  }

  return async ({ localAddress, localPort, remoteAddress, remotePort }) => {
    // A caller that sends a request and resets the connection cannot be known, and waits for no answer.
    if (!localAddress || !localPort || !remoteAddress || !remotePort) return true;
    if (process.platform !== "linux" || local().length === 0) return false;
    const [here, there] = [endpoint(localAddress, localPort), endpoint(remoteAddress, remotePort)];
    // The tables come second, so a socket that was closed before its holder was looked at shows there as closed.
    const inodes = await held();
    // Twice, since a reading is no snapshot: one during which the caller resets can show only this end.
    const inode = (await peerOf(here, there)) ?? (await peerOf(here, there));
    return inode !== undefined && (inode === CLOSED || inodes.has(inode));
  };
}

/** Each socket's inode, by its own endpoint and its peer's. */
async function socketTable(name: "tcp" | "tcp6"): Promise<Map<string, string>> {
  // A kernel may have no IPv6.
  const rows = (await readFile(`/proc/net/${name}`, "latin1").catch(() => "")).split("\n").slice(1, -1);
  return new Map(
    rows.map((row) => {
      const fields = row.trim().split(/ +/);
      const endpoints = fields.slice(1, 3).map((each) => each.replace(IPV4_IN_IPV6, ""));
      return [endpoints.join(" "), fields[9] ?? CLOSED];
    }),
  );
}

/** As the kernel's tables write it. */
function endpoint(address: string, port: number): string {
  const bytes = ipaddr.process(address.replace(/%.*/, "")).toByteArray();
  return `${inWords(bytes)}:${port.toString(16).padStart(4, "0").toUpperCase()}`;
}

function inWords(bytes: number[]): string {
  const buffer = Buffer.from(bytes);
  return (endianness() === "LE" ? buffer.swap32() : buffer).toString("hex").toUpperCase();
}
