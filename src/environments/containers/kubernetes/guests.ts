import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, isIPv6, type Socket } from "node:net";
import { Deferred, ignore } from "../../../async/waiting.ts";
import { ADDRESS_VARIABLE } from "../../guest/messages.ts";
import type { ExpectedGuest } from "../engine.ts";

/*
 * Where the pods' guests dial the gateway. The NetworkPolicy lets them reach these ports, and not the API's.
 *
 * A policy does nothing unless the cluster enforces it, and some clusters start to a moment after a pod starts. So the
 * gateway also listens on a decoy port, which the policy forbids. A guest gives its token to the decoy for as long as it
 * can reach that, and only then to the real port. No user's program starts before.
 */

/** Each is the first of ten, so that `check` can run beside a gateway. */
const GUEST_PORTS = 2469;
const DECOY_PORTS = 2479;
const PORT_COUNT = 10;

const TOKEN_LENGTH = 48;
const TOKEN_TIME = 5000;
const MAX_STRANGERS = 256;
const KEEP_ALIVE = 10_000;
/** How long a cluster may take to apply the policy to a new pod. */
const POLICY_TIME = 10_000;

const NOT_ENFORCED =
  "An agent's pod reached a port that the NetworkPolicy forbids, so nothing keeps it from other pods and hosts. " +
  "Apply deploy/kubernetes/network-policy.yaml in the agents' namespace, on a cluster whose network enforces it, " +
  "as Calico and Cilium do. Many let a pod reach its own node, so run the gateway in a pod, without hostNetwork. " +
  'Or set "policy.network: open", which enforces nothing.';

/** By token. A reload makes a new engine, so these and the ports belong to the process. */
const invitations = new Map<string, Invitation>();
const listeners = new Map<string, Promise<number>>();
/** The sockets that have yet to give a token, oldest first. */
const strangers = new Set<Socket>();

/** `host` is the address at which pods reach this process. */
export async function listenForGuests(host: string, isolationNeeded: boolean): Promise<() => Invitation> {
  const port = await listenOnce(host, GUEST_PORTS, (socket, guest) => guest.admit(socket));
  const decoy = isolationNeeded
    ? await listenOnce(host, DECOY_PORTS, (socket, guest) => guest.noteLeak(socket))
    : undefined;
  return () => new Invitation(`${isIPv6(host) ? `[${host}]` : host}:${port}`, decoy);
}

/** The guest that a container with these variables is to bring. */
export function invitationIn(variables: Record<string, string>): Invitation | undefined {
  const address = variables[ADDRESS_VARIABLE];
  return address ? invitations.get(new URL(address).username) : undefined;
}

export class Invitation implements ExpectedGuest {
  private readonly token = randomBytes(TOKEN_LENGTH / 2).toString("hex");
  private readonly arrival = new Deferred<Socket>();
  private socket?: Socket;
  private firstLeak?: number;
  readonly connection = this.arrival.promise;
  readonly variables: Record<string, string>;
  readonly mounts = [];

  constructor(
    private readonly address: string,
    decoy: number | undefined,
  ) {
    this.variables = {
      [ADDRESS_VARIABLE]: `tcp://${this.token}@${address}${decoy ? `?decoy=${decoy}` : ""}`,
    };
    invitations.set(this.token, this);
  }

  get whyAbsent(): string {
    return (
      `The pod runs, but has not reached the gateway at ${this.address}. ` +
      "Check nodeUrl, and that the NetworkPolicy and any firewall let the agents' pods dial that port."
    );
  }

  admit(socket: Socket): void {
    invitations.delete(this.token);
    this.socket = socket;
    this.arrival.resolve(socket);
  }

  noteLeak(socket: Socket): void {
    socket.destroy();
    this.firstLeak ??= performance.now();
    if (performance.now() - this.firstLeak < POLICY_TIME) return;
    invitations.delete(this.token);
    this.arrival.reject(new Error(NOT_ENFORCED));
  }

  hangUp(): void {
    invitations.delete(this.token);
    this.socket?.destroy();
  }

  [Symbol.dispose](): void {
    invitations.delete(this.token);
  }
}

type OnGuest = (socket: Socket, guest: Invitation) => void;

function listenOnce(host: string, first: number, onGuest: OnGuest): Promise<number> {
  const key = `${host} ${first}`;
  const listening = listeners.get(key) ?? listen(host, first, onGuest);
  listeners.set(key, listening);
  listening.catch(() => listeners.delete(key));
  return listening;
}

async function listen(host: string | undefined, first: number, onGuest: OnGuest): Promise<number> {
  const options = { noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE };
  for (let port = first; port < first + PORT_COUNT; port++) {
    const server = createServer(options, (socket) => identify(socket, onGuest)).unref();
    try {
      await once(server.listen(port, host), "listening");
      server.on("error", ignore);
      return port;
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      // Behind NAT, the address that pods dial is not one of this machine's.
      if (code === "EADDRNOTAVAIL" && host) return listen(undefined, first, onGuest);
      if (code !== "EADDRINUSE") throw error;
    }
  }
  throw new Error(
    `The ports ${first} to ${first + PORT_COUNT - 1} are all in use, and the agents' pods need one. Free one.`,
  );
}

/** Reads the line with the token, and no more. */
function identify(socket: Socket, onGuest: OnGuest): void {
  const timer = setTimeout(() => socket.destroy(), TOKEN_TIME);
  const forget = () => {
    clearTimeout(timer);
    strangers.delete(socket);
    socket.off("readable", read);
  };
  const read = () => {
    const line: Buffer | null = socket.read(TOKEN_LENGTH + 1);
    if (!line) return;
    forget();
    const guest = invitations.get(line.toString("latin1").replace(/\n$/, ""));
    if (guest) onGuest(socket, guest);
    else socket.destroy();
  };
  socket.on("error", ignore).on("close", forget).on("readable", read);
  strangers.add(socket);
  if (strangers.size > MAX_STRANGERS) dropStranger();
}

/** The oldest from the address that has the most, so that one pod's flood does not keep another's guest out. */
function dropStranger(): void {
  const counts = new Map<string | undefined, number>();
  for (const { remoteAddress } of strangers) counts.set(remoteAddress, (counts.get(remoteAddress) ?? 0) + 1);
  const most = Math.max(...counts.values());
  const oldest = [...strangers].find(({ remoteAddress }) => counts.get(remoteAddress) === most);
  if (oldest) strangers.delete(oldest.destroy());
}
