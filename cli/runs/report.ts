import type { Run } from "../../client/runs.ts";
import { endingOf } from "../run/live.ts";
import { oneLine, plain } from "../terminal.ts";

/** Each run whole: what its agents said, and what came of it. */
export function reportOf(runs: Run[]): string {
  const sections = runs.flatMap(({ id, repository, results }) =>
    results.map((result) => {
      const { agent, outcome, phase, text } = result;
      const heading = oneLine(
        `Run ${id}${repository ? ` in ${repository}` : ""}, ${agent}: ${outcome ?? phase}`,
      );
      return [heading, plain(text).trim(), outcome && endingOf(result)].filter(Boolean).join("\n");
    }),
  );
  return sections.join("\n\n");
}

/** The ids are alone on stdout, for $(…). */
export function printAccepted(runs: Run[], json?: boolean): void {
  const ids = runs.map(({ id }) => id);
  console.log(json ? JSON.stringify({ runs }, null, 2) : ids.join("\n"));
  if (!json) console.error(`Follow with: acp-gateway runs --follow ${ids.join(" ")}`);
}
