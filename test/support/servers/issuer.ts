import { once } from "node:events";
import { createServer } from "node:http";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { onTestFinished } from "vitest";

/** An OIDC issuer on loopback that publishes one key at a time. */
export async function startIssuer() {
  const state = { down: false };
  let key = await newKey();
  const server = createServer((request, response) => {
    const body = request.url === "/keys" ? { keys: [key.jwk] } : { issuer: url, jwks_uri: `${url}/keys` };
    response.writeHead(state.down ? 503 : 200, { connection: "close" }).end(JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${server.address().port}`;

  return {
    url,
    state,
    async rotate() {
      key = await newKey();
    },
    sign(claims, { privateKey, jwk } = key) {
      const exp = Math.floor(Date.now() / 1000) + 600;
      return new SignJWT({ iss: url, aud: "gateway", exp, ...claims })
        .setProtectedHeader({ alg: "ES256", kid: jwk.kid })
        .sign(privateKey);
    },
    get key() {
      return key;
    },
  };
}

export async function newKey() {
  const { publicKey, privateKey } = await generateKeyPair("ES256");
  return { privateKey, jwk: { ...(await exportJWK(publicKey)), kid: crypto.randomUUID() } };
}
