import { readFileSync } from "node:fs";

/*
 * GitLab's OpenAPI file is in no package, so its stub is held to the declarations of @gitbeaker/core. Those lack many a
 * `| null` and call fields required that GitLab leaves out, so this checks neither.
 */

const FILE = new URL("../../../node_modules/@gitbeaker/core/dist/index.d.ts", import.meta.url);
const interfaces = new Map();

/** Gives the object. It throws if the interface lacks one of its fields, or has another primitive type or literal. */
export function typed(name, object) {
  if (!interfaces.has(name)) interfaces.set(name, fieldsOf(readFileSync(FILE, "utf8"), name));
  for (const [field, value] of Object.entries(object)) {
    const type = interfaces.get(name)[field];
    if (!type) throw new Error(`${name} has no field ${field}`);
    const choices = type.split(" | ");
    const isPrimitive = choices.every((choice) => /^(string|number|boolean|null|'.*')$/.test(choice));
    const fits = value === null || choices.includes(typeof value) || choices.includes(`'${value}'`);
    if (isPrimitive && !fits) throw new Error(`${name}.${field} is ${type}, not ${JSON.stringify(value)}`);
  }
  return object;
}

/** The text of each field's type. */
function fieldsOf(source, name) {
  const declaration = new RegExp(`^interface ${name} extends (\\w+).*\\n([^]*?)^}`, "m");
  const [, parent, body] = declaration.exec(source);
  const fields = [...body.matchAll(/^ {4}(\w+)\??: (.*?);?$/gm)].map(([, field, type]) => [field, type]);
  return { ...(parent !== "Record" && fieldsOf(source, parent)), ...Object.fromEntries(fields) };
}
