import { fieldsOf, type Params } from "../rpc/message.ts";

// Messages reach the gate unvalidated, so it reads them without trusting their shape.

export function itemsOf(value: unknown): Params[] {
  return Array.isArray(value) ? value.map(fieldsOf) : [];
}

export function textOf(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}
