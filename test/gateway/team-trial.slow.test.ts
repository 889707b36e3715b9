import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { CHROMIUM, openPage } from "../support/clients/browser.ts";
import { runCommand as runCli } from "../support/clients/command.ts";
import { button, visit } from "../support/clients/console.ts";
import { folderWith } from "../support/folder.ts";
import { CLI, scratch, serve, until } from "../support/gateway.ts";
import { PROGRAMS_PATH, program } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { startModel } from "../support/servers/model.ts";
import { otlpReceiver } from "../support/servers/otlp.ts";
import { signInByRedirect, startProvider } from "../support/servers/provider.ts";
import { whoIs } from "../support/tokens.ts";

test.skipIf(!CHROMIUM)(
  "a newcomer signs in, makes a token, uses it from acpx, and has it revoked, and the turn's spans arrive",
  async () => {
    const provider = await startProvider({ newcomer: { groups: ["developers"] } });
    const [model, otlp] = [await startModel(), await otlpReceiver()];
    const folder = folderWith({ "oidc-secret": `${provider.oidc.clientSecret}\n` });
    const oidc = { ...provider.oidc, clientSecret: `\${file:oidc-secret}`, groups: ["developers"] };
    const env = { PATH: PROGRAMS_PATH, ANTHROPIC_API_KEY: "key-of-the-team", ANTHROPIC_BASE_URL: model.url };
    const gateway = await serve(
      { auth: { oidc }, sandbox: "auto", agents: { claude: {} } },
      { folder, env: { ...env, ...otlp.env, ACP_GATEWAY_TOKEN: "token-of-the-operator" } },
    );
    provider.register(gateway);

    const page = await openPage();
    await page.goto(gateway.url);
    await signInByRedirect(page, "newcomer");
    await visit(page, "Tokens");
    await page.getByLabel("Name").fill("acpx");
    await button(page, "Create token").click();
    const shown = page.getByLabel("New token").locator("pre");
    const [token, command] = [await shown.first().innerText(), await shown.last().innerText()];

    const home = scratch();
    const agent = command.replace("acp-gateway", `${process.execPath} ${CLI}`);
    const acpx = () =>
      execa(program("acpx"), ["--agent", agent, "--approve-all", "--format", "quiet", "exec", "Make it"], {
        cwd: home,
        env: { PATH: PROGRAMS_PATH, HOME: home, ACP_GATEWAY_TOKEN: token },
        extendEnv: false,
        stdin: "ignore",
        reject: false,
        all: true,
      });
    model.answer(runCommand.claude("echo made > made.txt"), { text: ["All ", "done."] });
    expect((await acpx()).all).toContain("All done.");
    expect(readFileSync(join((await whoIs(gateway, token)).workspace, "made.txt"), "utf8")).toBe("made\n");

    await runCli(["token", "revoke", "--user", "oidc:newcomer", "--url", gateway.url], home, {
      ACP_GATEWAY_TOKEN: "token-of-the-operator",
    });
    expect(await acpx()).toMatchObject({ failed: true, all: expect.stringContaining("revoked") });
    await page.getByText("Your sign-in has ended").waitFor();

    await until(() => {
      const turn = otlp.spans.find(({ name }) => name === "invoke_agent claude");
      expect(turn.attributes["user.id"]).toBe("oidc:newcomer");
      const children = otlp.spans.filter(({ parentSpanId }) => parentSpanId === turn.spanId);
      const operations = children.map(({ attributes }) => attributes["gen_ai.operation.name"]);
      expect(operations).toEqual(expect.arrayContaining(["chat", "execute_tool"]));
    });
    const exported = Buffer.concat(otlp.requests.map(({ body }) => body)).toString("latin1");
    for (const secret of [token, "key-of-the-team", "Make it"]) expect(exported).not.toContain(secret);
  },
  180_000,
);
