import type { AgentCapabilities, SessionCapabilities } from "@agentclientprotocol/sdk/unstable";
import { ACP } from "../../client/methods.ts";
import type { AgentConfig } from "../config/agent-schema.ts";
import { hasOperatorCredentials } from "../launch/variables.ts";
import { version } from "../package.ts";
import { fieldsOf, isObject, type Params } from "../rpc/message.ts";
import { PROTOCOL_VERSION } from "../sessions/binding/setup.ts";
import { passesMethod } from "../sessions/passed-methods.ts";

/** The agent's answer to `initialize`, plus what the gateway does for every agent and less what it refuses. */
export function advertised(answer: Params, agent: AgentConfig): Params {
  const { providers, auth, sessionCapabilities, _meta, ...abilities } = fieldsOf<AgentCapabilities>(
    answer.agentCapabilities,
  );
  const { archive: _archive, options, ...inSessions } = fieldsOf<SessionCapabilities>(sessionCapabilities);
  const { status, ...signing } = fieldsOf(auth);
  const ifPassed = (method: string, capability: unknown) =>
    passesMethod(agent, method) ? capability : undefined;
  const isSignedIn = hasOperatorCredentials(agent);
  const authMethods = Array.isArray(answer.authMethods) ? answer.authMethods : [];
  return {
    agentInfo: { name: "acp-gateway", version },
    ...answer,
    protocolVersion: PROTOCOL_VERSION,
    authMethods: isSignedIn ? [] : authMethods.filter((method) => !needsTerminal(fieldsOf(method))),
    agentCapabilities: {
      ...abilities,
      loadSession: true,
      sessionCapabilities: {
        ...inSessions,
        list: {},
        resume: {},
        close: {},
        delete: {},
        options: ifPassed(ACP.sessionOptions, options),
      },
      providers: ifPassed(ACP.listProviders, providers),
      auth: auth && !isSignedIn ? { ...signing, status: ifPassed(ACP.authStatus, status) } : undefined,
      _meta: withoutQueueing(_meta),
    },
  };
}

/** Such a login runs the agent's program on the client's machine, where neither it nor its home is. */
function needsTerminal({ type, _meta }: Params): boolean {
  return type === "terminal" || fieldsOf(_meta)["terminal-auth"] !== undefined;
}

/** The gateway refuses a second prompt during a turn, whichever vendor's key promises to queue it. */
function withoutQueueing(meta: unknown): unknown {
  if (!isObject(meta)) return meta;
  const { promptQueueing: _queueing, ...rest } = meta;
  return Object.fromEntries(Object.entries(rest).map(([key, value]) => [key, withoutQueueing(value)]));
}
