import { once } from "node:events";
import { request } from "node:http";
import { expect, test } from "vitest";
import { hasNginx, startBalancer } from "../support/cluster.ts";
import { sharedUsers } from "../support/users.ts";

async function finishSignIn({ url }, localAddress) {
  const attempt = { state: "s", nonce: "n", codeVerifier: "v" };
  const options = { method: "POST", headers: { "content-type": "application/json" }, localAddress };
  const sent = request(`${url}/v2/sign-in/finish`, options).end(JSON.stringify({ url, attempt }));
  const [response] = await once(sent, "response");
  return response.resume().statusCode;
}

test.runIf(hasNginx)(
  "behind the cluster's nginx, one caller's sign-ins leave another's limit whole",
  async () => {
    const balancer = await startBalancer([await sharedUsers()]);
    const tryMany = (count, from) =>
      Promise.all(Array.from({ length: count }, () => finishSignIn(balancer, from)));
    expect(await tryMany(90, "127.0.0.2")).toContain(429);
    expect(await tryMany(30, "127.0.0.3")).not.toContain(429);
  },
);
