import pg from "pg";
import { ignore } from "../../async/waiting.ts";
import { codeOf, describe } from "../faults.ts";
import { tlsAttempts } from "./tls.ts";
import { parseUrl } from "./url.ts";

const CONNECT_SECONDS = 5;
const NO_TLS = "The server does not support SSL connections";
const UNTRUSTED = /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/;

interface Config extends pg.ClientConfig {
  requiresChannelBinding?: boolean;
}

/** Connects as psql would with this URL, and gives the settings that worked. */
export async function connect(
  url: string,
  overrides: Config = {},
): Promise<{ client: pg.Client; config: Config }> {
  const errors: unknown[] = [];
  for (const attempt of attemptsFor(url)) {
    const config = { ...attempt, ...overrides };
    const client = new PostgresClient(config);
    try {
      await client.connect();
      return { client, config };
    } catch (error) {
      client.end().catch(ignore);
      errors.push(error);
      if (!isTurnedAway(error)) break;
    }
  }
  const telling = errors.length > 1 ? errors.filter((error) => describe(error) !== NO_TLS) : errors;
  const message = [...new Set(telling.map(explain))].join("; and at the second try, ");
  throw Object.assign(new Error(message), { code: codeOf(telling[0]) });
}

/** The server was reached, and the two did not agree on TLS or on who may sign in. */
export function isTurnedAway(error: unknown): boolean {
  // PgBouncer answers every refusal with 08P01.
  return (
    /^(28...|08P01|EPROTO)$|SSL|TLS|CERT|SIGNATURE/.test(codeOf(error)) || /SSL|TLS/.test(describe(error))
  );
}

/** The driver can offer channel binding, but cannot insist on it. */
export class PostgresClient extends pg.Client {
  constructor(config: Config = {}) {
    super(config);
    // An error also fails the query that it interrupts, and that is where it is reported.
    this.on("error", ignore);
    if (!config.requiresChannelBinding) return;
    const { connection } = this;
    const refuse = () =>
      connection.stream.destroy(
        new Error("channel_binding=require needs SCRAM over TLS, which the server did not offer"),
      );
    let isBound = false;
    connection.on("authenticationCleartextPassword", refuse).on("authenticationMD5Password", refuse);
    connection.on("authenticationSASL", ({ mechanisms }: { mechanisms: string[] }) => {
      if (!config.ssl || !mechanisms.includes("SCRAM-SHA-256-PLUS")) refuse();
    });
    connection.on("authenticationSASLFinal", () => {
      isBound = true;
    });
    // The driver counts itself connected at this message, which may come in the same packet as the last.
    connection.on("authenticationOk", () => {
      if (isBound) return;
      connection.removeAllListeners("readyForQuery");
      refuse();
    });
  }
}

function attemptsFor(url: string): Config[] {
  const parameters = parseUrl(url);
  const { host, hostaddr, port, user, password, dbname, options, channel_binding } = parameters;
  const common = {
    host: hostaddr ?? host,
    port: port ? Number(port) : undefined,
    user,
    password,
    database: dbname,
    options,
    application_name: parameters.application_name ?? "acp-gateway",
    sslnegotiation: parameters.sslnegotiation,
    enableChannelBinding: channel_binding !== "disable",
    requiresChannelBinding: channel_binding === "require",
    connectionTimeoutMillis: 1000 * (Number(parameters.connect_timeout) || CONNECT_SECONDS),
    query_timeout: 15_000,
    keepAlive: true,
    types: {
      getTypeParser: (type: number) =>
        type === pg.types.builtins.INT8 ? Number : pg.types.getTypeParser(type),
    },
    ...parameters.timeouts,
  };
  return tlsAttempts(parameters).map((ssl) => ({ ...common, ssl }));
}

function explain(error: unknown): string {
  const advice = UNTRUSTED.test(codeOf(error))
    ? " (name the certificate that signed the server's in sslrootcert)"
    : "";
  return describe(error) + advice;
}
