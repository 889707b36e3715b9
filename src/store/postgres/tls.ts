import { existsSync, readFileSync } from "node:fs";
import { isIP } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { type ConnectionOptions, checkServerIdentity, type PeerCertificate } from "node:tls";
import type { Parameters } from "./url.ts";

/** What libpq would try for these parameters, in its order. False is a connection without TLS. */
export function tlsAttempts(parameters: Parameters): (ConnectionOptions | false)[] {
  const { host, hostaddr, sslrootcert } = parameters;
  const mode = parameters.sslmode ?? (sslrootcert === "system" ? "verify-full" : "prefer");
  if (sslrootcert === "system" && mode !== "verify-full")
    throw new Error(
      "sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate",
    );
  if (mode === "disable" || (host?.startsWith("/") && !hostaddr)) return [false];
  const tls = tlsOptions(parameters, mode);
  if (mode === "allow") return [false, tls];
  return mode === "prefer" ? [tls, false] : [tls];
}

function tlsOptions(parameters: Parameters, mode: string): ConnectionOptions {
  const { host, hostaddr, sslrootcert, sslcrl, sslcert, sslkey } = parameters;
  const mustVerify = mode.startsWith("verify");
  const ca = sslrootcert === "system" ? undefined : read(sslrootcert, "root.crt");
  if (mustVerify && !ca && sslrootcert && sslrootcert !== "system")
    throw new Error(`sslrootcert names ${sslrootcert}, which does not exist`);
  const cert = read(sslcert, "postgresql.crt");
  const key = cert && read(sslkey, "postgresql.key");
  if (cert && !key) throw new Error("there is a client certificate but no key. Name its file in sslkey");
  const name = host ?? hostaddr ?? "localhost";
  // With no root certificate, Node trusts the public ones, which prove nothing unless the name is checked.
  const checksName = mode === "verify-full" || (mustVerify && !ca);
  return {
    ca,
    crl: ca && read(sslcrl, "root.crl"),
    cert,
    key,
    passphrase: parameters.sslpassword,
    minVersion: parameters.ssl_min_protocol_version ?? "TLSv1.2",
    maxVersion: parameters.ssl_max_protocol_version ?? "TLSv1.3",
    servername: isIP(name) ? undefined : name,
    // In every mode, libpq checks the chain if it finds a root certificate.
    rejectUnauthorized: mustVerify || ca !== undefined,
    checkServerIdentity: (_, certificate) => (checksName ? checkName(name, certificate) : undefined),
  };
}

/** Unlike Node, libpq also finds an address among a certificate's names. */
function checkName(name: string, certificate: PeerCertificate): Error | undefined {
  const others = certificate.subjectaltname?.split(", ") ?? [];
  const isCommonName = certificate.subject?.CN === name && !others.some((other) => other.startsWith("IP "));
  if (isIP(name) && (isCommonName || others.includes(`DNS:${name}`))) return undefined;
  return checkServerIdentity(name, certificate);
}

function read(file: string | undefined, usualName: string): string | undefined {
  const path = file ?? join(homedir(), ".postgresql", usualName);
  return existsSync(path) ? readFileSync(path, "utf8") : undefined;
}
