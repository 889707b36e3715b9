import type { PermissionOption } from "@agentclientprotocol/sdk";
import { listOf, type RequestId } from "../wire.ts";
import type { Permission, ToolCall } from "./snapshot.ts";
import type { Socket } from "./socket.ts";

/** The permission requests that wait on the current socket. The gateway asks the next socket again. */
export class Permissions {
  waiting: readonly Permission[] = [];

  constructor(private readonly onChange: () => void) {}

  add(socket: Socket, id: RequestId, toolCall: ToolCall, offered: unknown): Permission {
    const options = listOf(offered) as PermissionOption[];
    const respond = (optionId?: string) => {
      if (optionId !== undefined && !options.some((option) => option.optionId === optionId)) {
        const ids = options.map((option) => option.optionId).join(", ");
        throw new RangeError(`This request has no option "${optionId}". Its options are: ${ids}.`);
      }
      if (!this.waiting.includes(permission)) return;
      const outcome = optionId === undefined ? { outcome: "cancelled" } : { outcome: "selected", optionId };
      socket.send({ id, result: { outcome } });
      this.remove(id);
    };
    const permission = { id: String(id), toolCall, options, respond };
    this.set([...this.waiting, permission]);
    return permission;
  }

  remove(id: unknown): void {
    this.set(this.waiting.filter((permission) => permission.id !== String(id)));
  }

  clear(): void {
    if (this.waiting.length > 0) this.set([]);
  }

  private set(waiting: Permission[]): void {
    this.waiting = waiting;
    this.onChange();
  }
}
