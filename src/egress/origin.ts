import type { IncomingMessage, ServerResponse } from "node:http";
import { GIT_PATH } from "../launch/git/origin.ts";
import { refuseRequest } from "./listener.ts";

/** What git in one checkout may fetch with no credential. */
export interface GitOrigin {
  /** False, with nothing sent, if the request is for another repository. */
  serve(request: IncomingMessage, response: ServerResponse): Promise<boolean>;
}

/** Git in a checkout comes to the listener for every repository on the same host. `origins` are its caller's. */
export function gitService(origins: () => GitOrigin[]) {
  return {
    async request(request: IncomingMessage, response: ServerResponse): Promise<void> {
      for (const origin of origins()) if (await origin.serve(request, response)) return;
      // Git then goes there by itself, with no credential of the gateway's, and under the rules on hosts.
      const [, scheme, rest] = /^(https?)\/(.*)$/.exec(request.url?.slice(GIT_PATH.length) ?? "") ?? [];
      if (scheme)
        return void response.writeHead(307, { location: `${scheme}://${rest}`, connection: "close" }).end();
      refuseRequest(
        response,
        404,
        "acp-gateway serves only the session's own repository, and the submodules that the remote lists.",
      );
    },
  };
}
