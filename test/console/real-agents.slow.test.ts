import { expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import {
  becomes,
  button,
  idle,
  openConsole,
  send,
  shows,
  tab,
  turn,
  visit,
} from "../support/clients/console.ts";
import { serve } from "../support/gateway.ts";
import { realAgents } from "../support/programs.ts";
import { runCommand } from "../support/real-session.ts";
import { describeUnder } from "../support/sandboxes.ts";
import { gitServer } from "../support/servers/git-server.ts";
import { startModel } from "../support/servers/model.ts";
import { site } from "../support/servers/site.ts";

const BEFORE = `export function average(values: number[]): number {
  return values.reduce((sum, value) => sum + value) / values.length;
}
`;
const GUARD = "  if (values.length === 0) return 0;";
const AFTER = BEFORE.replace("\n", `\n${GUARD}\n`);
const write = (file_path, content) => ({ tool: { name: "write_file", args: { file_path, content } } });

describeUnder("bubblewrap", (sandbox) => {
  test.skipIf(!CHROMIUM)(
    "in the console, Gemini's work goes from a repository to a reviewed branch",
    async () => {
      const [model, remote, registry] = [
        await startModel(),
        await gitServer({ "average.ts": BEFORE }),
        await site(),
      ];
      const gateway = await serve({
        sandbox,
        auth: { tokens: [{ name: "dev", token: "dev", budget: { usd: 10, per: "week" } }] },
        agents: { gemini: realAgents(model).gemini },
        repositories: { app: { url: remote.url, token: remote.token } },
        policy: { network: "ask", rules: [{ host: registry.host, action: "ask" }] },
        prices: { "gemini-2.5-pro": { input: 2, output: 10 } },
      });
      const page = await openConsole(gateway, { token: "dev" });
      const allow = (text) => button(page.locator(".request", { hasText: text }), "Allow").click();
      const added = () => page.locator(".changed ins").allInnerTexts();

      const tokens = { input: 100_000, output: 5000 };
      const download = runCommand.gemini(`curl -s -o greeting.txt ${registry.url}/greeting`);
      model.answer(write("average.ts", AFTER), download, { text: ["Mended."], tokens });
      await page.getByLabel("Repository").selectOption("app");
      await send(page, "Mend average([])");
      await allow(GUARD.trim());
      await allow("curl -s");
      const hostRequest = page.getByLabel(`Permission: Connect to ${registry.host}`);
      await shows(hostRequest, "wants to reach");
      expect(registry.requests).toEqual([]);
      await button(hostRequest, "Allow for this session").click();
      await shows(turn(page, 1), `Allowed for the rest of the session by dev: Connect to ${registry.host}`);
      await shows(turn(page, 1), "Mended.");
      await idle(page);

      model.answer(write("notes.md", "Not wanted\n"), { text: ["Noted."], tokens });
      await send(page, "Write notes");
      await allow("Not wanted");
      await shows(turn(page, 2).locator("footer").last(), "$0.25");

      await tab(page, "Changes");
      await becomes(added, [GUARD, "hello", "Not wanted"]);
      await button(page, "Undo turn 2").click();
      await becomes(added, [GUARD, "hello"]);
      // The list, which says what a push sends, arrives apart from the patch.
      await shows(page.locator(".tally"), "2 files");
      await button(page, "Push…").click();
      await page.getByLabel("Branch").fill("agents/average");
      await button(page, "Push").click();
      await shows(page.getByLabel("Review"), "Pushed");
      expect(remote.git("diff", "--name-only", "main", "agents/average")).toBe("average.ts\ngreeting.txt");
      expect(remote.git("show", "agents/average:average.ts")).toBe(AFTER.trimEnd());
      expect(remote.git("log", "-1", "--format=%an: %s", "agents/average")).toBe("dev: Mend average([])");

      const usd = model.served.reduce((sum, { input, output }) => sum + (2 * input + 10 * output) / 1e6, 0);
      await shows(page.locator(".session > header"), `$${usd.toFixed(2)}`);
      await visit(page, "Usage");
      await shows(page.getByRole("row", { name: "gemini" }), `$${usd.toFixed(2)}`);
      await shows(page.getByLabel("Budget of dev"), `$${(10 - usd).toFixed(2)} left`);
    },
    180_000,
  );
});
