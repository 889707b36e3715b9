export interface User {
  name: string;
  admin: boolean;
  /** The only user of this gateway, who keeps the agents' logins in their own home folder. */
  lone: boolean;
  /** An absolute path. */
  workspace: string;
  /** The agents that this user may use. Default: all. */
  agents?: string[];
  maxSessions?: number;
  /** Bytes of session logs. */
  maxStorage?: number;
  requestsPerMinute?: number;
}
