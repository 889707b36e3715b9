import { decodeJwt } from "jose";
import * as openid from "openid-client";
import type { OidcSettings } from "../config/access-schema.ts";
import { messageOf } from "../rpc/errors.ts";
import type { Params } from "../rpc/message.ts";
import {
  type Identity,
  IssuerRefusal,
  IssuerUnavailable,
  identityIn,
  isComplete,
  namesInAccessToken,
  profileIn,
  usesGroups,
} from "./oidc-claims.ts";

const TIMEOUT_SECONDS = 5;
/** These say that the issuer or the gateway's own set-up is at fault, and nothing about the person. */
const NOT_THE_USERS_FAULT = ["invalid_client", "server_error", "temporarily_unavailable"];

/** What the browser keeps while it is at the issuer, so that any node can finish the sign-in. */
export interface Attempt {
  state: string;
  nonce: string;
  codeVerifier: string;
}

export type Grant = openid.TokenEndpointResponse & openid.TokenEndpointResponseHelpers;

/** The gateway as an issuer's client: the code flow with PKCE, and renewal. */
export class OidcClient {
  private constructor(
    private readonly config: openid.Configuration,
    readonly settings: OidcSettings,
  ) {}

  static async discover(settings: OidcSettings, clientId: string): Promise<OidcClient> {
    const issuer = new URL(settings.issuer);
    const execute = issuer.protocol === "http:" ? [openid.allowInsecureRequests] : [];
    const metadata = { client_secret: settings.clientSecret, [openid.clockTolerance]: 60 };
    const config = await openid
      .discovery(issuer, clientId, metadata, undefined, { execute, timeout: TIMEOUT_SECONDS })
      .catch((cause) => {
        throw new IssuerUnavailable(`Cannot discover ${issuer}: ${messageOf(cause)}`, { cause });
      });
    return new OidcClient(config, settings);
  }

  /** `afresh` has the issuer ask who signs in, even if it has a session. */
  async begin(redirectUri: string, afresh = false): Promise<{ url: string; attempt: Attempt }> {
    const [state, nonce] = [openid.randomState(), openid.randomNonce()];
    const codeVerifier = openid.randomPKCECodeVerifier();
    const url = openid.buildAuthorizationUrl(this.config, {
      scope: this.scope(),
      ...this.settings.params,
      ...(afresh && { prompt: `login ${this.settings.params.prompt ?? ""}`.trim() }),
      redirect_uri: redirectUri,
      state,
      nonce,
      code_challenge: await openid.calculatePKCECodeChallenge(codeVerifier),
      code_challenge_method: "S256",
    });
    return { url: url.href, attempt: { state, nonce, codeVerifier } };
  }

  /** `url` is where the issuer sent the browser back to. */
  finish(url: string, { state, nonce, codeVerifier }: Attempt): Promise<Grant> {
    const checks = { expectedState: state, expectedNonce: nonce, pkceCodeVerifier: codeVerifier };
    return openid.authorizationCodeGrant(this.config, new URL(url), checks).catch(explain);
  }

  renew(refreshToken: string): Promise<Grant> {
    return openid.refreshTokenGrant(this.config, refreshToken).catch(explain);
  }

  async identify(grant: Grant): Promise<Identity> {
    const identity = identityIn(await this.claimsOf(grant), this.settings);
    const names = namesInAccessToken(readable(grant.access_token), this.settings);
    return names?.name === identity.name ? { ...identity, ...names } : identity;
  }

  async revoke(refreshToken: string): Promise<void> {
    if (this.config.serverMetadata().revocation_endpoint)
      await openid.tokenRevocation(this.config, refreshToken).catch(explain);
  }

  /** The issuer's page for signing out there, if it has one. */
  signOutUrl(redirectUri: string, idToken: string | undefined): string | undefined {
    if (!this.config.serverMetadata().end_session_endpoint) return undefined;
    const hint: Record<string, string> = idToken ? { id_token_hint: idToken } : {};
    return openid.buildEndSessionUrl(this.config, { post_logout_redirect_uri: redirectUri, ...hint }).href;
  }

  /** Some issuers keep all but `sub` out of the ID token, or send none with a renewal. */
  private async claimsOf(grant: Grant): Promise<Params> {
    const claims: Params = { ...grant.claims() };
    const admits = isComplete(claims, this.settings);
    const { name, email } = profileIn(claims);
    if ((admits && name && email !== undefined) || !this.config.serverMetadata().userinfo_endpoint)
      return claims;
    const more: Params = await openid
      .fetchUserInfo(this.config, grant.access_token, grant.claims()?.sub ?? openid.skipSubjectCheck)
      // Nobody is kept out for want of a display name.
      .catch((error: unknown) => (admits ? {} : explain(error)));
    // UserInfo vouches only for the address that it names itself.
    const isOtherAddress = claims.email !== undefined && claims.email !== more.email;
    return { ...more, ...(isOtherAddress && { email_verified: undefined, xms_edov: undefined }), ...claims };
  }

  /** Some issuers refuse a scope that they do not know. */
  private scope(): string {
    const wanted = ["profile", "email", "offline_access", ...(usesGroups(this.settings) ? ["groups"] : [])];
    const known = this.config.serverMetadata().scopes_supported ?? ["profile", "email"];
    return ["openid", ...wanted.filter((scope) => known.includes(scope))].join(" ");
  }
}

/** The claims of an access token that came straight from the issuer. It need not be a JWT. */
function readable(accessToken: string): Params {
  try {
    return decodeJwt(accessToken);
  } catch {
    return {};
  }
}

function explain(cause: unknown): never {
  if (cause instanceof openid.ResponseBodyError || cause instanceof openid.AuthorizationResponseError) {
    // The browser brings an authorization's error, so anyone could have written it.
    const said = JSON.stringify(
      [cause.error, cause.error_description].filter(Boolean).join(": ").slice(0, 300),
    );
    const isBusy = "status" in cause && (cause.status === 429 || cause.status >= 500);
    if (!isBusy && !NOT_THE_USERS_FAULT.includes(cause.error))
      throw new IssuerRefusal(`The issuer answered ${said}.`);
    const fix = cause.error === "invalid_client" ? " Check auth.oidc.clientId and clientSecret." : "";
    throw new IssuerUnavailable(`The issuer answered ${said}.${fix}`);
  }
  if (cause instanceof openid.WWWAuthenticateChallengeError)
    throw new IssuerUnavailable("The issuer refused the gateway. Check auth.oidc.clientId and clientSecret.");
  const inner = cause instanceof Error && cause.cause instanceof Error ? ` (${cause.cause.message})` : "";
  throw new IssuerUnavailable(`The exchange with the issuer failed: ${messageOf(cause)}${inner}.`);
}
