import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { connect, refusal } from "../support/clients/client.ts";
import { scratch, scripted, serve, until } from "../support/gateway.ts";

test("a session that is still opening at a shutdown is refused as not started", async () => {
  const starts = join(scratch(), "starts");
  const silent = scripted({ env: { FAULT: "silent", STARTS: starts } });
  const gateway = await serve({ agents: { scripted: scripted(), silent } });
  const client = await connect(gateway);
  const opening = client.newSession({ _meta: { "sandboxagent.dev": { agent: "silent" } } });
  const refused = expect(opening).rejects.toMatchObject(refusal("shutting_down"));
  await until(() => expect(existsSync(starts)).toBe(true));
  await Promise.all([gateway.stop(), refused]);
});
