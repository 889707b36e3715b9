import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { connect as dial } from "node:net";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { connect, report } from "../support/clients/client.ts";
import { scratch, scripted, serve } from "../support/gateway.ts";
import { systemProgram } from "../support/system-programs.ts";

const openssl = systemProgram("openssl");

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return server.address().port;
}

test.skipIf(!openssl)(
  "the key goes out through HTTPS_PROXY, and only to an upstream whose certificate names it",
  async () => {
    const folder = scratch();
    const make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=model -addext";
    await execa(openssl, [...make.split(" "), "subjectAltName=DNS:localhost"], { cwd: folder });
    const [key, cert] = ["key.pem", "cert.pem"].map((name) => readFileSync(`${folder}/${name}`));
    const keys = [];
    const port = await listen(
      createTlsServer({ key, cert }, ({ headers }, response) => {
        keys.push(headers.authorization);
        response.end("{}");
      }),
    );
    const tunnels = [];
    const proxy = createServer().on("connect", ({ url }, socket) => {
      tunnels.push(url);
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      const onward = dial(port, "127.0.0.1");
      for (const end of [socket, onward]) end.on("error", () => {});
      socket.pipe(onward).pipe(socket);
    });

    const agentFor = (host) =>
      scripted({
        modelApi: { format: "openai", url: `https://${host}:${port}/v1`, key: "the-key" },
        env: { URL: "{modelUrl}", KEY: "{modelKey}" },
      });
    const gateway = await serve(
      { agents: { named: agentFor("localhost"), unnamed: agentFor("127.0.0.1") } },
      {
        env: {
          HTTPS_PROXY: `http://127.0.0.1:${await listen(proxy)}`,
          NODE_EXTRA_CA_CERTS: `${folder}/cert.pem`,
        },
      },
    );
    const listModels = async (agent) => {
      const client = await connect(gateway, { agent });
      const { env } = await report(client, await client.newSession());
      return (await fetch(`${env.URL}/models`, { headers: { authorization: `Bearer ${env.KEY}` } })).json();
    };
    expect(await listModels("named")).toEqual({});
    expect((await listModels("unnamed")).error.message).toContain("ERR_TLS_CERT_ALTNAME_INVALID");
    expect(tunnels).toEqual([`localhost:${port}`, `127.0.0.1:${port}`]);
    expect(keys).toEqual(["Bearer the-key"]);
  },
);
