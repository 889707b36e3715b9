/** The parameters of libpq that the gateway acts on, each with the variable that gives its default. */
const VARIABLES = {
  host: "PGHOST",
  hostaddr: "PGHOSTADDR",
  port: "PGPORT",
  user: "PGUSER",
  password: "PGPASSWORD",
  dbname: "PGDATABASE",
  options: "PGOPTIONS",
  application_name: "PGAPPNAME",
  connect_timeout: "PGCONNECT_TIMEOUT",
  channel_binding: "PGCHANNELBINDING",
  sslmode: "PGSSLMODE",
  sslnegotiation: "PGSSLNEGOTIATION",
  sslrootcert: "PGSSLROOTCERT",
  sslcrl: "PGSSLCRL",
  sslcert: "PGSSLCERT",
  sslkey: "PGSSLKEY",
  sslpassword: undefined,
  ssl_min_protocol_version: "PGSSLMINPROTOCOLVERSION",
  ssl_max_protocol_version: "PGSSLMAXPROTOCOLVERSION",
  gssencmode: undefined,
  target_session_attrs: undefined,
};

/** Tuning, of libpq or of Node's driver, that changes neither where a connection goes nor how safe it is. */
const IGNORED =
  /^(keepalives(_idle|_interval|_count)?|tcp_user_timeout|client_encoding|fallback_application_name|sslcompression|sslsni|uselibpqcompat)$/;
/** Node's driver takes these from a URL, so URLs that were written for it hold them. */
const DRIVER_TIMEOUTS = [
  "statement_timeout",
  "lock_timeout",
  "idle_in_transaction_session_timeout",
  "query_timeout",
];

const TLS_VERSIONS = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"] as const;
const CHOICES = {
  sslmode: ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"],
  sslnegotiation: ["postgres", "direct"],
  channel_binding: ["disable", "prefer", "require"],
  ssl_min_protocol_version: TLS_VERSIONS,
  ssl_max_protocol_version: TLS_VERSIONS,
  gssencmode: ["disable", "prefer"],
  target_session_attrs: ["any", "read-write", "primary"],
} as const;

/** Other spellings of `sslmode`. libpq knows the first three. */
const SSLMODE_ALIASES: Record<string, string> = {
  "ssl=true": "require",
  "requiressl=1": "require",
  "requiressl=0": "prefer",
  "ssl=1": "require",
  "ssl=0": "disable",
  "ssl=no-verify": "require",
};

const URL_PARTS =
  /^postgres(?:ql)?:\/\/(?:([^:/?]*?)(?::([^/]*))?@)?(\[[^\]]*\]|[^:/?]*)(?::([^/?]*))?(?:\/([^?]*))?(?:\?(.*))?$/s;

export type Parameters = {
  [Name in keyof typeof VARIABLES]?: Name extends keyof typeof CHOICES
    ? (typeof CHOICES)[Name][number]
    : string;
} & { timeouts: Record<string, number> };

/** Reads a URL by libpq's rules, which are not the web's. No error quotes it, since it may hold a password. */
export function parseUrl(url: string): Parameters {
  const parts = URL_PARTS.exec(url);
  if (!parts)
    throw new Error("its URL must look like postgres://user:password@host:5432/database, with one host");
  const [, user, password, host, port, dbname, query] = parts;
  const address = { user, password, host: host?.replace(/^\[(.*)\]$/, "$1"), port, dbname };
  const values: Record<string, string | undefined> = {};
  const timeouts: Record<string, number> = {};
  for (const [name, value] of Object.entries(address)) values[name] = decode(value ?? "");
  for (const pair of query?.split("&").filter(Boolean) ?? []) {
    const [name = "", ...rest] = pair.split("=").map(decode);
    const value = rest.join("=");
    const sslmode = SSLMODE_ALIASES[`${name}=${value}`];
    if (sslmode) values.sslmode = sslmode;
    else if (Object.hasOwn(VARIABLES, name)) values[name] = value;
    else if (DRIVER_TIMEOUTS.includes(name)) timeouts[name] = Number(value);
    else if (!IGNORED.test(name)) throw unknownParameter(rest.length > 0 ? name : undefined);
  }
  for (const [name, variable] of Object.entries(VARIABLES))
    values[name] ||= (variable && process.env[variable]) || undefined;
  if (values.sslmode === "no-verify") values.sslmode = "require";
  check(values);
  return { ...values, timeouts };
}

function check(values: Record<string, string | undefined>): void {
  if (`${values.host}${values.hostaddr}${values.port}`.includes(","))
    throw new Error("its URL names several hosts. Name one that always leads to the primary");
  for (const name of ["port", "connect_timeout"]) {
    if (!/^\d*$/.test(values[name] ?? ""))
      throw new Error(`the ${name} in its URL is not a number. Percent-encode any / in the password`);
  }
  for (const [name, choices] of Object.entries<readonly string[]>(CHOICES)) {
    const value = values[name];
    if (value && !choices.includes(value)) throw new Error(`${name} must be one of ${choices.join(", ")}`);
  }
}

function unknownParameter(name: string | undefined): Error {
  const what = name ? `the parameter ${JSON.stringify(name)}` : "a parameter with no value";
  return new Error(`its URL has ${what}. The gateway knows ${Object.keys(VARIABLES).join(", ")}`);
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new Error("its URL has a % that starts no valid escape. Write a % itself as %25");
  }
}
