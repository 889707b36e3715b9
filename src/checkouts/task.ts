import { existsSync } from "node:fs";
import type { Config } from "../config/schema.ts";
import type { Task } from "../launch/task.ts";
import type { CheckoutRecord } from "../store/tables/checkouts.ts";
import { taskHome } from "../users/folder-name.ts";
import { checkoutFolder } from "./places.ts";

/** Call it after `setup`, which makes the task's home. A checkout that has none uses its user's homes. */
export function taskOf({ dataDir }: Pick<Config, "dataDir">, record: CheckoutRecord): Task {
  const home = taskHome(dataDir, record.owner, record.sessionId);
  return {
    repository: record.repository,
    folder: checkoutFolder(record),
    home: existsSync(home) ? home : undefined,
  };
}
