import { randomUUID } from "node:crypto";
import { isRefusal, Refusal } from "../rpc/errors.ts";
import { fieldsOf, type Params } from "../rpc/message.ts";
import { Deferred } from "../rpc/waiting.ts";
import type { Client, Reader } from "./client.ts";
import type { Session } from "./session.ts";

export const REQUEST_PERMISSION = "session/request_permission";
const ELICIT = "elicitation/create";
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
  isMirror: boolean;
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

  constructor(private readonly session: Session) {}

  get size(): number {
    return this.open.size;
  }

  get awaitsPerson(): boolean {
    return [...this.open.values()].some(isForPerson);
  }

  /** The permission requests that wait. */
  get approvals(): Question[] {
    return [...this.open.values()].filter(({ method }) => method === REQUEST_PERMISSION);
  }

  async ask(method: string, params: Params, signal: AbortSignal, { isMirror = false } = {}): Promise<Answer> {
    if (this.open.size >= MAX_QUESTIONS) {
      throw new Refusal("rate_limited", `${MAX_QUESTIONS} requests already wait for this session's client.`);
    }
    const question: OpenQuestion = {
      ...{ id: randomUUID(), method, params, askedAt: Date.now(), isMirror },
      ...{ answer: new Deferred(), withdrawal: new AbortController(), holders: new Set() },
    };
    const cancel = () => settleCancelled(question);
    this.open.set(question.id, question);
    signal.addEventListener("abort", cancel);
    if (signal.aborted || (isForPerson(question) && this.session.turn?.isCancelled)) cancel();
    else this.route(question);
    try {
      return await question.answer.promise;
    } finally {
      this.open.delete(question.id);
      signal.removeEventListener("abort", cancel);
      question.withdrawal.abort(withdrawn());
      this.session.services.cluster?.approvals.withdraw(question.id);
      this.session.turn?.noteActivity(false);
      this.session.residence.touch();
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
    for (const question of this.open.values()) if (isForPerson(question)) this.route(question);
  }

  cancelForPeople(): void {
    for (const question of this.open.values()) if (isForPerson(question)) settleCancelled(question);
  }

  withdrawAll(): void {
    for (const question of this.open.values()) settleCancelled(question);
  }

  sweep(now: number): void {
    for (const question of this.open.values()) {
      if (!isForPerson(question)) {
        if (![...question.holders].some(({ client }) => isNear(client, now)))
          question.answer.reject(noClient(question));
      } else if (now - question.askedAt >= this.session.services.config.timeouts.ask) {
        const response = question.method === ELICIT ? { action: "cancel" } : undefined;
        question.answer.resolve({ response, by: "timeout" });
      }
    }
  }

  private route(question: OpenQuestion): void {
    const reader = this.readerFor(question);
    this.share(question, !reader || reader.client.awaySince !== undefined);
    if (!reader) {
      if (!isForPerson(question)) question.answer.reject(noClient(question));
      return;
    }
    if (question.holders.has(reader)) return;
    question.holders.add(reader);
    const { client } = reader;
    if (question.method === "terminal/create") this.terminalClient = client.uid;
    client.request(question.method, question.params, question.withdrawal.signal).then(
      (response) => question.answer.resolve({ response, by: client.user.name, isHuman: true }),
      (error: unknown) => {
        if (!isRefusal(error, "connection_closed")) question.answer.reject(error);
        else if (!isForPerson(question)) question.answer.reject(noClient(question));
      },
    );
  }

  private share(question: OpenQuestion, isUnattended: boolean): void {
    if (question.method !== REQUEST_PERMISSION || question.isMirror || question.isUnattended === isUnattended)
      return;
    question.isUnattended = isUnattended;
    this.session.services.cluster?.approvals.publish(this.session, question, isUnattended);
  }

  private readerFor(question: Question): Reader | undefined {
    const { log, prompter } = this.session;
    const usesTerminal = question.method.startsWith("terminal/") && question.method !== "terminal/create";
    const able = [...log.readers].filter(({ client, isLive }) =>
      usesTerminal
        ? client.uid === this.terminalClient
        : canAnswer(client, question) && (isLive || !isForPerson(question)),
    );
    const preferred = [...able.filter(({ client }) => client.uid === prompter), ...able.reverse()];
    const present = preferred.find(({ client }) => client.awaySince === undefined);
    if (isForPerson(question)) return present ?? preferred.find(({ client }) => client.uid === prompter);
    const now = Date.now();
    return preferred.find(({ client }) => client.uid === prompter && isNear(client, now)) ?? present;
  }
}

function isForPerson({ method }: Question): boolean {
  return method === REQUEST_PERMISSION || method === ELICIT;
}

function isNear({ awaySince }: Client, now: number): boolean {
  return awaySince === undefined || now - awaySince < RECONNECT_GRACE;
}

function canAnswer({ hello }: Client, { method }: Question): boolean {
  const { fs, terminal } = fieldsOf(hello.clientCapabilities);
  if (method === "fs/read_text_file") return fieldsOf(fs).readTextFile === true;
  if (method === "fs/write_text_file") return fieldsOf(fs).writeTextFile === true;
  return !method.startsWith("terminal/") || terminal === true;
}

function settleCancelled({ method, answer }: OpenQuestion): void {
  if (method === REQUEST_PERMISSION)
    answer.resolve({ response: { outcome: { outcome: "cancelled" } }, by: "cancel" });
  else if (method === ELICIT) answer.resolve({ response: { action: "cancel" }, by: "cancel" });
  else answer.reject(withdrawn());
}

function withdrawn(): Refusal {
  return new Refusal("request_cancelled", "The request was withdrawn.");
}

function noClient({ method }: Question): Refusal {
  return new Refusal("client_unavailable", `No connected client can answer ${method}. Go on without it.`);
}
