import type { Services } from "../services.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { RequestRates } from "../users/rate.ts";
import type { Pools } from "../workers/pools.ts";
import type { Connections } from "./connections.ts";

/** What a connection can reach. */
export interface Core extends Services {
  readonly pools: Pools;
  readonly sessions: Sessions;
  readonly connections: Connections;
  readonly rates: RequestRates;
}
