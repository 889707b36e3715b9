import { describe, test } from "vitest";
import { clientsOn, TRANSPORTS } from "../support/clients/transports.ts";
import { canCluster, shareCluster } from "../support/cluster.ts";
import { SCENARIOS } from "../support/scenarios.ts";
import { TOKENS } from "../support/users.ts";

describe.skipIf(!canCluster)("through round-robin to three nodes", () => {
  const sharedCluster = shareCluster();

  test.each(Object.keys(TRANSPORTS))(
    "every scenario holds on %s",
    { timeout: 120_000 },
    async (transport) => {
      const { nodes, balancer } = await sharedCluster({ auth: { tokens: TOKENS } });
      for (const scenario of Object.values(SCENARIOS))
        await scenario(clientsOn(transport, balancer), nodes[0]);
    },
  );
});
