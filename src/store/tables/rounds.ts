import { type Sql, sql } from "../sql.ts";
import { Table } from "./table.ts";

/** An issue or a pull request of one repository. */
export interface RoundPlace {
  /** The repository's name and URL, as `mirrorName` gives them. */
  remote: string;
  kind: "issue" | "pull";
  number: number;
}

/** One answer to what has gathered on an issue or a pull request: a run, or else a refusal. It has one comment there. */
export interface Round extends RoundPlace {
  id: string;
  createdAt: number;
  /** `waiting`: its session is in another round. `ended`: its comment has yet to show its `report`. */
  state: "waiting" | "running" | "ended" | "reported";
  details: RoundDetails;
}

/** Why a round has no run. `changed`: a stranger has changed the subject since the request. */
export type RoundRefusal = "withdrawn" | "closed" | "no rounds left" | "changed";

export interface RoundDetails {
  run?: string;
  sessionId?: string;
  refusal?: RoundRefusal;
  /** What it answers, such as `review`. */
  causes?: string[];
  /** The time of the latest event that had been read when it started. */
  readUpTo?: number;
  /** A hash of its subject's title and description then, and of a fork's commit. */
  digest?: string;
  /** The commits that its pull request and its session's branch were at then. A push of one of them adds nothing. */
  heads?: string[];
  /** How often it has been started again, because the forge was away. */
  retries?: number;
  endedAt?: number;
  report?: string;
  /** Its comment, and a hash of what that says. */
  comment?: { id: number; digest: string };
}

const ROW = sql`id, remote, kind, number, state, created_at as "createdAt", details`;

/** `forge_events` has the key of each event that has been dealt with, so that none starts a second run. */
export class RoundTable extends Table {
  /** The oldest first. */
  on(place: RoundPlace): Promise<Round[]> {
    return this.select(isAt(place));
  }

  unreported(remote: string): Promise<Round[]> {
    return this.select(sql`remote = ${remote} and state <> 'reported'`);
  }

  async save(round: Round): Promise<void> {
    await this.db.write(upsert(round));
  }

  async keysOn(place: RoundPlace): Promise<Set<string>> {
    return new Set(await this.values(sql`select key from forge_events where ${isAt(place)}`));
  }

  /** Saves it, marks its events and writes `along`, all at once. False if another node has taken the first event. */
  take(round: Round, keys: string[], along: Sql[] = []): Promise<boolean> {
    return this.db.write(...keys.map((key) => mark(round, key, round.id)), upsert(round), ...along);
  }

  /** Saves it, and leaves its events to be taken again. */
  async giveBack(round: Round): Promise<void> {
    await this.db.write(
      upsert(round),
      sql`delete from forge_events where ${isAt(round)} and round = ${round.id}`,
    );
  }

  /** Marks an event that gets no answer. False if it has been marked before. */
  ignore(place: RoundPlace, key: string): Promise<boolean> {
    return this.db.write(mark(place, key, null));
  }

  private async select(condition: Sql): Promise<Round[]> {
    const rows = await this.db.read<Omit<Round, "details"> & { details: string }>(
      sql`select ${ROW} from rounds where ${condition} order by created_at`,
    );
    return rows.map((row) => ({ ...row, details: JSON.parse(row.details) }));
  }
}

function isAt({ remote, kind, number }: RoundPlace): Sql {
  return sql`remote = ${remote} and kind = ${kind} and number = ${number}`;
}

function upsert({ id, remote, kind, number, state, createdAt, details }: Round): Sql {
  return sql`
    insert into rounds (id, remote, kind, number, state, created_at, details)
    values (${id}, ${remote}, ${kind}, ${number}, ${state}, ${createdAt}, ${JSON.stringify(details)})
    on conflict (id) do update set state = excluded.state, details = excluded.details`;
}

function mark({ remote, kind, number }: RoundPlace, key: string, round: string | null): Sql {
  return sql`insert into forge_events (remote, kind, number, key, round)
    values (${remote}, ${kind}, ${number}, ${key}, ${round}) on conflict do nothing`;
}
