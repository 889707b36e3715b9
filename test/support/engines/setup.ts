import { beforeEach } from "vitest";
import { ENGINE } from "./engine.ts";

// The other tiers have run the rest of each file.
beforeEach(({ task, skip }) => {
  skip(!task.file.name.startsWith("test/engines/") && !task.fullTestName.includes(`under ${ENGINE}`));
});
