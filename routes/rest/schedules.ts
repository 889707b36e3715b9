import { z } from "zod";
import { auditRecordOf } from "../../src/audit.ts";
import type { Gateway } from "../../src/gateway.ts";
import { Problem } from "../problem.ts";
import { run } from "./runs.ts";
import type { TypedApp } from "./schemas.ts";

const schedule = z.object({
  name: z.string(),
  cron: z.string(),
  timezone: z.string(),
  user: z.string(),
  repositories: z.array(z.string()),
  state: z.enum(["waiting", "running", "paused"]),
  failures: z.int().describe("Firings in a row that have failed"),
  nextAt: z.iso.datetime().optional().describe("Absent while it is paused"),
  firedAt: z.iso.datetime().optional(),
});

const list = {
  summary: "The schedules, with their next and last time",
  description: "A user gets those that run as them, and an admin all.",
  response: { 200: z.object({ schedules: z.array(schedule) }) },
};
const fire = {
  summary: "For an admin: queue a schedule's runs now",
  params: z.object({ name: z.string() }),
  response: { 202: z.object({ runs: z.array(run) }) },
};

export function scheduleRoutes(app: TypedApp, { schedules, runs, audit }: Gateway): void {
  app.get("/v2/schedules", { schema: list }, async ({ user }) => ({
    schedules: (await schedules.list()).filter((each) => user.admin || each.user === user.name),
  }));

  app.post("/v2/schedules/:name/fire", { schema: fire }, async ({ user, params: { name } }, reply) => {
    if (!user.admin) throw new Problem(403, "Only an admin can fire a schedule. Use an admin's token.");
    const fired = await Promise.all((await schedules.fireNow(name)).map((id) => runs.read(user, id)));
    const subject = { title: `The schedule ${name} was fired`, schedule: name };
    const entry = { event: "schedule", decision: "allow", by: user.name, rule: "admin", subject } as const;
    audit(auditRecordOf({ owner: fired[0]?.user ?? user.name }, entry));
    return reply.code(202).send({ runs: fired });
  });
}
