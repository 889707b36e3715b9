import { describe, expect, test } from "vitest";
import { CHROMIUM } from "../support/clients/browser.ts";
import { choose, connect, script } from "../support/clients/client.ts";
import {
  becomes,
  button,
  neverAnswers,
  openConsole,
  shows,
  turn,
  visit,
} from "../support/clients/console.ts";
import { until } from "../support/gateway.ts";
import { describeOnlyUnder } from "../support/sandboxes.ts";
import { plainTo, site } from "../support/servers/site.ts";
import { serveUsers, sharedUsers } from "../support/users.ts";

const cells = (page, heading) => async () =>
  (await page.locator(`td[data-heading="${heading}"]`).allInnerTexts()).map((text) => text.trim());
const subjects = (page) => () => page.locator("td.lead bdi").allInnerTexts();

describe.skipIf(!CHROMIUM)("the audit in the console", () => {
  test("is searched by who acted and by command", async () => {
    const gateway = await sharedUsers({ policy: { rules: [{ command: "rm *", action: "deny" }] } });
    const handlers = { requestPermission: choose("allow_once") };
    const client = await connect(gateway, { token: "owner", handlers });
    const run = (title, command) => ["permission", { title, rawInput: { command } }];
    await client.prompt(
      await client.newSession(),
      script(run("Say", 'echo "100%"'), run("Tidy", `rm -r ${"out ".repeat(99)}`)),
    );
    const page = await openConsole(gateway, { route: "audit", token: "owner" });

    await page.getByLabel("Filter by who acted").fill("OWN");
    await becomes(cells(page, "By"), [gateway.nameOf("owner")]);
    await page.getByLabel("Filter by who acted").fill("");
    await page.getByLabel("Filter by command").fill("RM -r");
    await becomes(subjects(page), ["Tidy"]);
    await shows(page.locator("td.lead"), "rm -r out");
    await page.locator("td.lead .fold > button").click();
    expect((await page.getByRole("table").boundingBox()).width).toBeLessThan(page.viewportSize().width);
    expect(await page.getByLabel("Filter by event").locator("option").allInnerTexts()).toEqual(
      expect.arrayContaining(["schedule", "resources"]),
    );

    const stoppedEarly = { records: [], nextCursor: "999999999" };
    await page.route(/commandContains=echo&limit=50$/, (route) => route.fulfill({ json: stoppedEarly }));
    await page.getByLabel("Filter by command").fill("echo");
    await button(page, "Search older records").click();
    await becomes(subjects(page), ["Say", "Say"]);
  });

  test("names the session that an admin has deleted, and links to none that is gone", async () => {
    const gateway = await sharedUsers();
    const client = await connect(gateway, { token: "owner" });
    const [kept, deleted] = [await client.newSession(), await client.newSession()];
    await client.prompt(kept, "Mend the build");
    await client.prompt(deleted, "Write the notes");
    for (const id of [kept, deleted])
      await gateway.fetch(`/v2/sessions/${id}/cancel`, { token: "ops", method: "POST" });
    await gateway.fetch(`/v2/sessions/${deleted}`, { token: "ops", method: "DELETE" });

    const page = await openConsole(gateway, { route: "audit?event=session", token: "owner" });
    await becomes(
      () => page.locator("td.lead .fold > button .grow > :first-child").allInnerTexts(),
      ["Deleted “Write the notes”", "Stopped a session", "Stopped a session"],
    );
    await page.locator('td[data-heading="Session"] a').click();
    await shows(turn(page, 1), "Mend the build");
  });

  describeOnlyUnder("bubblewrap", (sandbox) => {
    test("is searched by host, and a rejected host is said to be rejected", async () => {
      const [asked, other] = [await site(), await site()];
      const policy = { network: "deny", rules: [{ host: asked.host, action: "ask" }] };
      const gateway = await sharedUsers({ sandbox, policy });
      const client = await connect(gateway, { token: "owner", handlers: neverAnswers });
      const id = await client.newSession();
      const ended = client.prompt(id, script(["proxy", plainTo(other.host)], ["proxy", plainTo(asked.host)]));
      const page = await openConsole(gateway, { route: `sessions/${id}`, token: "owner" });
      await button(page, "Reject").click();
      await shows(turn(page, 1), `Rejected by ${gateway.nameOf("owner")}: Connect to ${asked.host}`);
      await shows(turn(page, 1), "and a person rejected it");
      await ended;

      await visit(page, "Audit log");
      await page.getByLabel("Filter by host").fill(asked.host);
      await becomes(cells(page, "By"), [gateway.nameOf("owner"), "policy"]);
    });

    test("ends the requests that waited when the gateway was killed, as does the chat", async () => {
      const asked = await site();
      const gateway = await serveUsers({
        sandbox,
        policy: { network: "deny", rules: [{ host: asked.host, action: "ask" }] },
      });
      const client = await connect(gateway, { token: "owner", handlers: neverAnswers });
      const ids = [await client.newSession(), await client.newSession()];
      for (const [index, step] of [["permission"], ["proxy", plainTo(asked.host)]].entries()) {
        client.prompt(ids[index], script(step)).catch(() => {});
        await until(async () => expect((await gateway.audit("owner")).records).toHaveLength(index + 1));
      }
      await gateway.restart("SIGKILL");

      const page = await openConsole(gateway, { route: "audit", token: "owner" });
      await becomes(cells(page, "Decision"), ["cancelled", "cancelled", "ask", "ask"]);
      for (const [index, title] of ["make", `Connect to ${asked.host}`].entries()) {
        await page.goto(`${gateway.url}/ui/#/sessions/${ids[index]}`);
        await shows(turn(page, 1), `Not answered before the gateway stopped: ${title}`);
      }
    });
  });
});
