import type { Profile } from "./users.ts";

/** A token as `GET /v2/tokens` lists it. Times are ISO dates. */
export interface Token {
  id: string;
  name: string;
  user: string;
  /** A `console` token is a browser's sign-in by redirect. */
  kind: "personal" | "console";
  createdAt: string;
  expiresAt: string;
  lastUsedAt: string | null;
  /** The request was made with this token. */
  current: boolean;
}

/** Whom a token stands for, as `GET /v2/me` gives it. */
export interface Me extends Profile {
  name: string;
  admin: boolean;
  workspace: string;
}
