/**
 * Builds what one part is given. Every member that the part declares must be named, even an optional one, and no
 * other. A `Live` member becomes a getter, so a part must read it at each use, and never copy its context.
 */
export function wire<Context>(members: NoInfer<Members<Context>>): Context {
  const context = {} as Context;
  for (const [name, value] of Object.entries(members))
    Object.defineProperty(context, name, value instanceof Live ? { get: value.read } : { value });
  return context;
}

/** A value that is replaced or set after the parts that use it are built. */
export class Live<Value> {
  constructor(readonly read: () => Value) {}
}

type Members<Context> = { [Name in keyof Required<Context>]: Context[Name] | Live<Context[Name]> };
