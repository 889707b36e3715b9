import { expect, test } from "vitest";
import { connect, script } from "../support/clients/client.ts";
import { serve } from "../support/gateway.ts";
import { describeOnlyUnder } from "../support/sandboxes.ts";
import { site } from "../support/servers/site.ts";
import { systemProgram } from "../support/system-programs.ts";
import { TOKENS } from "../support/users.ts";

const maven = systemProgram("mvn");

const PARENT = "<groupId>example</groupId><artifactId>parent</artifactId><version>1</version>";
const pom = (body) => `<project><modelVersion>4.0.0</modelVersion>${body}</project>`;

function servePom(request, response) {
  if (request.url.endsWith(".pom")) response.end(pom(`${PARENT}<packaging>pom</packaging>`));
  else response.writeHead(404).end();
}

/** Finding the parent takes a download, and `validate` needs no plugin. */
async function buildFrom(host, env = {}) {
  const policy = { rules: [{ host, action: "allow" }] };
  const gateway = await serve({ sandbox: undefined, auth: { tokens: TOKENS }, policy }, { env });
  const client = await connect(gateway, { token: "owner" });
  const mirror = `<mirror><id>team</id><mirrorOf>*</mirrorOf><url>http://${host}</url></mirror>`;
  const build = `echo '${pom(`<parent>${PARENT}</parent><artifactId>app</artifactId>`)}' > pom.xml
    echo '<settings><mirrors>${mirror}</mirrors></settings>' > settings.xml
    ${maven} --batch-mode --settings settings.xml validate; ls "$HOME/.m2/repository/example/parent/1" || true`;
  return (await client.prompt(await client.newSession(), script(["shell", build]))).text;
}

describeOnlyUnder("bubblewrap", () => {
  test.runIf(maven)("a team's Maven downloads from an allowed host, into its user's home", async () => {
    // As the gateway's own proxy, it stands for a host that is not on loopback.
    const { url } = await site(servePom);
    expect(await buildFrom("maven.example.test", { HTTP_PROXY: url })).toMatch(
      /BUILD SUCCESS.*parent-1.pom$/ms,
    );
  });

  test.runIf(maven)("so it does from a registry on the gateway's machine that a rule names", async () => {
    const { port } = await site(servePom, "127.0.0.1");
    expect(await buildFrom(`localhost:${port}`)).toMatch(/BUILD SUCCESS.*parent-1.pom$/ms);
  });
});
