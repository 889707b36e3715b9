import { once } from "node:events";
import { connect, type Socket } from "node:net";

/** Many servers listen on `localhost`, which may be either address. */
export function dialLoopback(port: number): Promise<Socket> {
  return dial("127.0.0.1", port).catch((error) => dial("::1", port).catch(() => Promise.reject(error)));
}

async function dial(host: string, port: number): Promise<Socket> {
  const socket = connect({ port, host, allowHalfOpen: true, noDelay: true });
  await once(socket, "connect");
  return socket;
}
