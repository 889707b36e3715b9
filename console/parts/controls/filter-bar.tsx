import type { ReactNode } from "react";
import { useAgents } from "../../api/queries.ts";
import { useParameters } from "../../shell/route.ts";
import { SearchField } from "./search-field.tsx";

interface Props {
  /** Only an admin sees other users. */
  byUser: boolean;
  choices?: Record<string, string[]>;
  /** The page's own filters. */
  children?: ReactNode;
}

/** The filters are in the page's address, so Back and a reload keep them. */
export function FilterBar({ byUser, choices, children }: Props) {
  const [filters, set] = useParameters();
  const agent = useAgents().data?.agents.map(({ name }) => name) ?? [];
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
      {Object.entries({ agent, ...choices }).map(([key, values]) => (
        <select
          key={key}
          aria-label={`Filter by ${key}`}
          value={filters[key] ?? ""}
          onChange={({ target }) => set({ [key]: target.value })}
        >
          <option value="">Any {key}</option>
          {[...new Set([...values, filters[key]])].map(
            (value) => value && <option key={value}>{value}</option>,
          )}
        </select>
      ))}
    </search>
  );
}
