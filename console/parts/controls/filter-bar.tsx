import type { ReactNode } from "react";
import { useAgents } from "../../api/queries.ts";
import { useParameters } from "../../shell/route.ts";
import { SearchField } from "./search-field.tsx";

interface Props {
  /** Only an admin sees other users. */
  byUser: boolean;
  byAgent?: boolean;
  /** A filter with nothing to choose from is left out. */
  choices?: Record<string, readonly string[]>;
  /** The filters whose values are shown with spaces for their underscores. */
  spelled?: string[];
  /** The page's own filters. */
  children?: ReactNode;
}

/** The filters are in the page's address, so Back and a reload keep them. */
export function FilterBar({ byUser, byAgent = true, choices, spelled, children }: Props) {
  const [filters, set] = useParameters();
  const agent = useAgents().data?.agents.map(({ name }) => name) ?? [];
  const offered = Object.entries({ ...(byAgent && { agent }), ...choices }).filter(
    ([key, values]) => values.length > 0 || filters[key],
  );
  return (
    <search className="row wrap filters">
      {children}
      {byUser && (
        <SearchField
          label="Filter by user"
          placeholder="Any user"
          value={filters.user}
          onChange={(user) => set({ user })}
        />
      )}
      {offered.map(([key, values]) => (
        <select
          key={key}
          aria-label={`Filter by ${key}`}
          value={filters[key] ?? ""}
          onChange={({ target }) => set({ [key]: target.value })}
        >
          <option value="">Any {key}</option>
          {[...new Set([...values, filters[key]])].map(
            (value) =>
              value && (
                <option key={value} value={value}>
                  {spelled?.includes(key) ? value.replaceAll("_", " ") : value}
                </option>
              ),
          )}
        </select>
      ))}
    </search>
  );
}
