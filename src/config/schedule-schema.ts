import { z } from "zod";
import { isCallbackAllowed } from "./callbacks-schema.ts";
import { nextTime } from "./cron.ts";
import { type Problem, suggest } from "./error.ts";
import { faultOfAgent, faultOfRepository, faultOfUser } from "./run-checks.ts";
import { storedRunFields } from "./run-schema.ts";
import type { Settings } from "./schema.ts";
import { text, trimmed } from "./values.ts";

const CRON_FORM = 'Write minute, hour, day, month and weekday, in quotes: "0 3 * * 1" is 03:00 on Mondays.';

// A schedule's name is a part of URLs.
const name = z
  .string()
  .regex(/^[a-z0-9][\w.-]{0,99}$/i, "Name a schedule with up to 100 letters, digits and . _ - only.");

const cron = trimmed.superRefine((line, context) => {
  const fault = faultOfCron(line);
  if (fault) context.addIssue({ code: "custom", message: `${fault} ${CRON_FORM}` });
});

const timezone = trimmed.superRefine((zone, context) => {
  try {
    new Intl.DateTimeFormat("en", { timeZone: zone });
  } catch {
    const guess = suggest(zone, Intl.supportedValuesOf("timeZone"));
    const fix = guess.startsWith("Did") ? guess : "Write one such as Europe/Berlin, or UTC.";
    context.addIssue({ code: "custom", message: `There is no such time zone. ${fix}` });
  }
});

const schedule = z.strictObject({
  cron,
  timezone: timezone.default("UTC"),
  /** Whose runs they are. */
  user: text,
  /** One run for each. */
  repositories: z.array(text).min(1, "name a repository, or remove this key").optional(),
  ...storedRunFields,
});

export const schedulesSchema = z.record(name, schedule).default({});

export type ScheduleConfig = z.output<typeof schedule>;

export function repositoriesIn({ repositories = [], repository }: ScheduleConfig): string[] {
  return [...new Set([...(repository === undefined ? [] : [repository]), ...repositories])];
}

/** Finds what would make every run of a schedule fail. */
export function* unusableSchedules(settings: Settings): Generator<Problem> {
  for (const [name, schedule] of Object.entries(settings.schedules))
    for (const [key, message] of Object.entries(faultsOf(schedule, settings)))
      if (message) yield { path: ["schedules", name, key], message };
}

function faultsOf(schedule: ScheduleConfig, settings: Settings): Record<string, string | false | undefined> {
  const { user, callbackUrl } = schedule;
  const unknownUser = faultOfUser(settings, user);
  if (unknownUser) return { user: unknownUser };

  const repositories = repositoriesIn(schedule);
  const needsRepository =
    repositories.length === 0 && "This needs a checkout. Add repositories, or remove it.";
  const withoutForge = repositories.find((name) => !settings.repositories[name]?.forge);
  return {
    agents: schedule.agents?.map((agent) => faultOfAgent(settings, user, agent)).find(Boolean),
    repository: schedule.repository !== undefined && faultOfRepository(settings, user, schedule.repository),
    repositories: schedule.repositories?.map((name) => faultOfRepository(settings, user, name)).find(Boolean),
    pullRequest:
      schedule.pullRequest &&
      (needsRepository || (withoutForge && `This needs a forge. Add repositories.${withoutForge}.forge.`)),
    ref: schedule.ref !== undefined && needsRepository,
    push: schedule.push && needsRepository,
    callbackUrl:
      callbackUrl !== undefined &&
      !isCallbackAllowed(settings.callbacks, callbackUrl) &&
      "Allow this URL in callbacks.urls.",
  };
}

function faultOfCron(line: string): string | undefined {
  // The library would take it for a date.
  if (line.includes(":")) return "This is no cron line.";
  try {
    return nextTime({ cron: line, timezone: "UTC" }, Date.now()) === null
      ? "This time never comes."
      : undefined;
  } catch (error) {
    const field = /Invalid value for (\w+)/.exec(String(error))?.[1];
    return field ? `Its ${field} is out of range.` : "This is no cron line.";
  }
}
