import { type Filters, useAgents } from "../api/queries.ts";

interface Props {
  filters: Filters;
  onChange(filters: Filters): void;
  /** Only an admin sees other users. */
  byUser: boolean;
  choices?: Record<string, string[]>;
}

export function FilterBar({ filters, onChange, byUser, choices }: Props) {
  const agent = useAgents().data?.agents.map(({ name }) => name) ?? [];
  const set = (key: string, value: string) => onChange({ ...filters, [key]: value.trim() });
  return (
    <search className="row wrap">
      {byUser && (
        <input
          type="search"
          aria-label="Filter by user"
          placeholder="Any user"
          size={12}
          onChange={({ target }) => set("user", target.value)}
        />
      )}
      {Object.entries({ agent, ...choices }).map(([key, values]) => (
        <select key={key} aria-label={`Filter by ${key}`} onChange={({ target }) => set(key, target.value)}>
          <option value="">Any {key}</option>
          {values.map((value) => (
            <option key={value}>{value}</option>
          ))}
        </select>
      ))}
    </search>
  );
}
