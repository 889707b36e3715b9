import { OIDC_PREFIX, type OidcSettings } from "../config/access-schema.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";

const OKTA_USER_ID = /^00u\w{17}$/;
const MAX_NAME = 100;
const ADDRESS = /^[^\s@<>\p{C}]{1,64}@[^\s@<>\p{C}]{1,190}$/u;
/** Angle brackets enclose the address, in git and in the console. Some scripts need the two joiners. */
const UNFIT_FOR_NAME = /[<>＜＞﹤﹥]|(?!\p{Join_Control})\p{C}/gu;

/** What one token says of a person. Most access tokens say nothing. */
export interface ProfileClaims {
  name?: string;
  /** Shown in place of the name of someone who has none. */
  login?: string;
  /** Null if the issuer says that it has not verified the address. */
  email?: string | null;
}

/** What the issuer has said of a person. */
export interface Identity {
  /** The user's name, with its prefix. */
  name: string;
  /** The name that their login would give, where an access token has that as its `sub`. */
  byLogin?: string;
  profile: ProfileClaims;
  /** Undefined if the issuer sent no such claim. */
  groups?: string[];
  /** When it said so. */
  confirmedAt: number;
}

/** The issuer's answer cannot be used. The message says why, and holds no secret. */
export class IssuerRefusal extends Error {}

/** The issuer could not be asked, so a token is neither good nor bad. */
export class IssuerUnavailable extends Error {}

export function identityIn(claims: Params, settings: OidcSettings, confirmedAt = Date.now()): Identity {
  const { userClaim, groupsClaim } = settings;
  const subject = claims[userClaim];
  if (typeof subject !== "string" || subject === "")
    throw new IssuerRefusal(`It has no "${userClaim}" claim. Check auth.oidc.userClaim.`);
  // Some issuers let anyone type any address.
  if (userClaim === "email" && !isTrue(claims.email_verified)) {
    throw new IssuerRefusal(
      'Its "email_verified" is not true. Have the issuer send that, or choose another auth.oidc.userClaim.',
    );
  }
  const groups = usesGroups(settings) ? groupsIn(claims, groupsClaim) : [];
  return { name: OIDC_PREFIX + subject, profile: profileIn(claims), groups, confirmedAt };
}

/**
 * Okta's access tokens have a login in `sub`, and its ID tokens' `sub` in `uid`. Another issuer's `uid` may be a
 * user's own choice, so it counts only in a token of Okta's shape.
 */
export function namesInAccessToken(
  { sub, uid, cid, jti }: Params,
  { userClaim }: OidcSettings,
): Pick<Identity, "name" | "byLogin"> | undefined {
  const isOktas = typeof cid === "string" && typeof jti === "string" && jti.startsWith("AT.");
  if (!isOktas || userClaim !== "sub" || typeof uid !== "string" || uid === "") return undefined;
  // A login that is spelled like an id must not lead to the person who has that id.
  const isLogin = typeof sub === "string" && sub !== uid && !OKTA_USER_ID.test(sub);
  return { name: OIDC_PREFIX + uid, byLogin: isLogin ? OIDC_PREFIX + sub : undefined };
}

/** Whether the claims hold all that the config asks about. */
export function isComplete(claims: Params, settings: OidcSettings): boolean {
  const hasGroups = !usesGroups(settings) || groupsIn(claims, settings.groupsClaim) !== undefined;
  const needed = settings.userClaim === "email" ? ["email", "email_verified"] : [settings.userClaim];
  return hasGroups && needed.every((claim) => claims[claim] !== undefined);
}

export function usesGroups({ groups, adminGroups }: OidcSettings): boolean {
  return groups !== undefined || adminGroups.length > 0;
}

/** A claim's own name may hold dots, as a URL does. Failing that, dots lead into nested claims. */
function groupsIn(claims: Params, claim: string): string[] | undefined {
  const value = claims[claim] ?? claim.split(".").reduce<unknown>((at, key) => fieldsOf(at)[key], claims);
  if (value === undefined || value === null) return undefined;
  return [value].flat().flatMap((group) => (typeof group === "object" ? [] : String(group)));
}

export function profileIn(claims: Params): ProfileClaims {
  const parts = [claims.given_name, claims.family_name].filter((part) => typeof part === "string");
  return {
    name: asName(claims.name) ?? asName(parts.join(" ")),
    login: asName(claims.preferred_username),
    email: verifiedAddressIn(claims),
  };
}

/** Some issuers send a boolean as text. */
function isTrue(claim: unknown): boolean {
  return claim === true || claim === "true";
}

function verifiedAddressIn({ email, email_verified, xms_edov }: Params): ProfileClaims["email"] {
  // Microsoft Entra sends `xms_edov` in place of the standard claim.
  const verified = email_verified ?? xms_edov;
  if (typeof email !== "string" || verified === undefined) return undefined;
  return isTrue(verified) && ADDRESS.test(email) ? email : null;
}

/** One line of visible text. Git refuses to commit under a name that is only punctuation. */
function asName(claim: unknown): string | undefined {
  if (typeof claim !== "string") return undefined;
  const line = claim.replace(/\s/g, " ").replace(UNFIT_FOR_NAME, "").replace(/ +/g, " ");
  const name = [...line.trim()].slice(0, MAX_NAME).join("").trim();
  return /[\p{L}\p{N}]/u.test(name) ? name : undefined;
}
