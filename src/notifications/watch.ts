import type { Config } from "../config/schema.ts";
import { logIfFault } from "../rpc/errors.ts";
import { fieldsOf, stringOf } from "../rpc/message.ts";
import type { Question } from "../sessions/questions.ts";
import type { Session } from "../sessions/session.ts";
import type { Sessions } from "../sessions/sessions.ts";
import type { Meter } from "../usage/meter.ts";
import type { Users } from "../users/users.ts";
import { approvalWaiting, budgetSpent } from "./messages.ts";
import type { Notifications } from "./notifications.ts";

/** How long a request waits before anyone is told. Whoever has it on their screen mostly answers in that time. */
const PATIENCE = { withPerson: 30_000, alone: 1000 };
const TITLE_LENGTH = 200;

interface WatchContext {
  readonly config: Config;
  readonly users: Users;
  readonly sessions: Pick<Sessions, "loaded">;
  readonly meter: Pick<Meter, "events" | "balance">;
  readonly notifications: Notifications;
}

/** Finds the events that come with no write of their own: an approval that goes on waiting, and a budget that runs out. */
export class EventWatch {
  private readonly told = new WeakSet<Question>();

  constructor(private readonly context: WatchContext) {
    context.meter.events.on("call", ({ user }) => {
      if (context.notifications.isWanted("budget.spent")) this.checkBudget(user).catch(logIfFault);
    });
  }

  sweep(now: number): void {
    const { notifications, sessions, config } = this.context;
    if (!notifications.isWanted("approval.waiting")) return;
    for (const session of sessions.loaded()) {
      // With no writer here, its questions are another node's.
      for (const question of session.log.writer ? session.questions.approvals : []) {
        const hasPerson = session.log.ownReaders.some(
          ({ client }) => !client.driver && client.awaySince === undefined,
        );
        const patience = Math.min(hasPerson ? PATIENCE.withPerson : PATIENCE.alone, config.timeouts.ask / 2);
        if (now - question.askedAt >= patience && !this.told.has(question)) this.tell(session, question);
      }
    }
  }

  private tell({ id: sessionId, record, turn, binding }: Session, question: Question): void {
    const { owner: user, agent, checkout } = record;
    const { title: written = "" } = fieldsOf(question.params.toolCall);
    const title = turn?.hidden
      ? undefined
      : binding.worker?.scrubber.scrub(stringOf(written)).slice(0, TITLE_LENGTH);
    this.told.add(question);
    this.context.notifications
      .send(
        approvalWaiting({ id: question.id, sessionId, user, agent, repository: checkout?.repository, title }),
      )
      .catch((error: unknown) => {
        this.told.delete(question);
        logIfFault(error);
      });
  }

  private async checkBudget(user: string): Promise<void> {
    const { users, meter, notifications } = this.context;
    const budget = users.peek(user)?.budget;
    const balance = budget && (await meter.balance(user, budget));
    if (balance?.usd?.left === 0 || balance?.tokens?.left === 0)
      await notifications.send(budgetSpent(balance), Date.parse(balance.resetsAt));
  }
}
