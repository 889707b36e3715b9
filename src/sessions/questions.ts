import { randomUUID } from "node:crypto";
import type { FileSystemCapabilities } from "@agentclientprotocol/sdk";
import { ACP, toolOf } from "../../client/methods.ts";
import { Deferred, onAbort } from "../async/waiting.ts";
import { isRefusal, Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import type { Client, Reader } from "./client.ts";
import type { SessionContext } from "./context.ts";
import { requestFor } from "./log/capabilities.ts";
import type { SessionLog } from "./log/log.ts";

const MAX_QUESTIONS = 256;
/** How long a client's stream may be down before its files and terminals count as gone. */
export const RECONNECT_GRACE = 3000;

export interface Answer {
  response: unknown;
  /** A user's name, `cancel` or `timeout`. */
  by: string;
  isHuman?: boolean;
}

/** A request from the agent that waits for a client. */
export interface Question {
  id: string;
  method: string;
  params: Params;
  askedAt: number;
}

interface OpenQuestion extends Question {
  answer: Deferred<Answer>;
  /** Aborting it withdraws the question from all who hold it. */
  withdrawal: AbortController;
  holders: Set<Reader>;
  /** It is another node's, and is only being put to this node's clients. */
  isRemote: boolean;
  /** What the other nodes were last told: whether it has no client here. */
  isUnattended?: boolean;
}

/**
 * Finds a client for each of the agent's requests. One for a person waits for whoever comes, and the
 * first answer wins. Any other is work on one client's machine, and is never sent twice.
 */
export class Questions {
  private readonly open = new Map<string, OpenQuestion>();
  /** Terminal ids mean something only to the client that made them. */
  private terminalClient?: Client["uid"];
  /** The connection that sent the latest prompt, which is asked first. A reference would keep a closed one in memory. */
  prompter?: Client["uid"];

  constructor(
    private readonly log: Pick<SessionLog, "record" | "ownReaders">,
    private readonly context: Pick<SessionContext, "config" | "cluster">,
    private readonly onSettled: () => void,
    private readonly hasQueuedPrompt: (client: Client) => boolean,
  ) {}

  get size(): number {
    return this.open.size;
  }

  get awaitsPerson(): boolean {
    return [...this.open.values()].some(({ method }) => isForPerson(method));
  }

  /** The permission requests that wait. */
  get approvals(): Question[] {
    return [...this.open.values()].filter(({ method }) => method === ACP.requestPermission);
  }

  async ask(method: string, params: Params, signal: AbortSignal, { isRemote = false } = {}): Promise<Answer> {
    if (this.open.size >= MAX_QUESTIONS) {
      throw new Refusal("rate_limited", `${MAX_QUESTIONS} requests already wait for this session's client.`);
    }
    const question: OpenQuestion = {
      id: randomUUID(),
      method,
      params,
      askedAt: Date.now(),
      isRemote,
      answer: new Deferred(),
      withdrawal: new AbortController(),
      holders: new Set(),
    };
    this.open.set(question.id, question);
    using _watch = onAbort(signal, () => settleCancelled(question));
    if (!signal.aborted) this.route(question);
    try {
      return await question.answer.promise;
    } finally {
      this.open.delete(question.id);
      question.withdrawal.abort(withdrawn());
      this.context.cluster?.approvals.withdraw(question.id);
      this.onSettled();
    }
  }

  /** Answers from outside the session's connections. False if the question no longer waits. */
  answer(id: string, answer: Answer): boolean {
    const question = this.open.get(id);
    question?.answer.resolve(answer);
    return this.open.delete(id);
  }

  /** Call when a client has come or gone. */
  reroute(): void {
    for (const question of this.open.values()) if (isForPerson(question.method)) this.route(question);
  }

  /** With a `sessionId`, only the questions of that session or child. */
  cancelForPeople(sessionId?: unknown): void {
    for (const question of this.open.values()) {
      const isMeant = sessionId === undefined || question.params.sessionId === sessionId;
      if (isMeant && isForPerson(question.method)) settleCancelled(question);
    }
  }

  withdrawAll(): void {
    for (const question of this.open.values()) settleCancelled(question);
  }

  sweep(now: number): void {
    for (const question of this.open.values()) {
      if (!isForPerson(question.method)) {
        if (![...question.holders].some(({ client }) => isAwaited(client, now)))
          settleWithoutClient(question);
      } else if (now - question.askedAt >= this.context.config.timeouts.ask) {
        const response = question.method === ACP.elicit ? { action: "cancel" } : undefined;
        question.answer.resolve({ response, by: "timeout" });
      }
    }
  }

  private route(question: OpenQuestion): void {
    const reader = this.readerFor(question);
    this.publishToCluster(question, !reader || reader.client.awaySince !== undefined);
    if (!reader) settleWithoutClient(question);
    if (!reader || question.holders.has(reader)) return;
    question.holders.add(reader);
    const { client } = reader;
    if (question.method === ACP.createTerminal) this.terminalClient = client.uid;
    client
      .request(question.method, requestFor(client.capabilities, question.params), question.withdrawal.signal)
      .then(
        (response) => question.answer.resolve({ response, by: client.user.name, isHuman: true }),
        (error: unknown) => {
          if (isRefusal(error, "connection_closed")) settleWithoutClient(question);
          else question.answer.reject(error);
        },
      );
  }

  private publishToCluster(question: OpenQuestion, isUnattended: boolean): void {
    const isOwnApproval = question.method === ACP.requestPermission && !question.isRemote;
    if (!isOwnApproval || question.isUnattended === isUnattended) return;
    question.isUnattended = isUnattended;
    this.context.cluster?.approvals.publish(this.log.record, question, isUnattended);
  }

  private readerFor(question: Question): Reader | undefined {
    const { log, prompter } = this;
    const usesTerminal = toolOf(question.method) === "terminal" && question.method !== ACP.createTerminal;
    // A run answers only for its own turn.
    const readers = log.ownReaders.filter(({ client }) => !client.driver || client.uid === prompter);
    const able = readers.filter(({ client, isLive }) =>
      usesTerminal
        ? client.uid === this.terminalClient
        : canAnswer(client, question) && (isLive || !isForPerson(question.method)),
    );
    // One that has come to queue a prompt may be a script, which leaves another's questions alone.
    const watching = able.filter(({ client }) => !this.hasQueuedPrompt(client)).reverse();
    const preferred = [
      ...able.filter(({ client }) => client.uid === prompter),
      ...watching,
      ...able.reverse(),
    ];
    const present = preferred.find(({ client }) => client.awaySince === undefined);
    if (isForPerson(question.method))
      return present ?? preferred.find(({ client }) => client.uid === prompter);
    const now = Date.now();
    return preferred.find(({ client }) => client.uid === prompter && isAwaited(client, now)) ?? present;
  }
}

export function isForPerson(method: string): boolean {
  return method === ACP.requestPermission || method === ACP.elicit;
}

/** It is connected, or left so lately that it may be reconnecting. */
function isAwaited({ awaySince }: Client, now: number): boolean {
  return awaySince === undefined || now - awaySince < RECONNECT_GRACE;
}

function canAnswer({ capabilities: { fs, terminal } }: Client, { method }: Question): boolean {
  if (method === ACP.readFile) return fieldsOf<FileSystemCapabilities>(fs).readTextFile === true;
  if (method === ACP.writeFile) return fieldsOf<FileSystemCapabilities>(fs).writeTextFile === true;
  return toolOf(method) !== "terminal" || terminal === true;
}

function settleCancelled({ method, answer }: OpenQuestion): void {
  if (method === ACP.requestPermission)
    answer.resolve({ response: { outcome: { outcome: "cancelled" } }, by: "cancel" });
  else if (method === ACP.elicit) answer.resolve({ response: { action: "cancel" }, by: "cancel" });
  else answer.reject(withdrawn());
}

function withdrawn(): Refusal {
  return new Refusal("request_cancelled", "The request was withdrawn.");
}

/** A question for a person goes on waiting. */
function settleWithoutClient({ method, answer }: OpenQuestion): void {
  const message = `No connected client can answer ${method}. Go on without it.`;
  if (!isForPerson(method)) answer.reject(new Refusal("client_unavailable", message));
}
