import { readFileSync } from "node:fs";
import Ajv from "ajv";
import addFormats from "ajv-formats";

/* GitHub's published description of its REST API. A route is written as there: `GET /repos/{owner}/{repo}`. */

const options = { strict: false, validateSchema: false, inlineRefs: false, logger: false };
const ajv = addFormats(new Ajv(options));
const validators = new WeakMap();
const added = new Set();
let description;

/** A JSON file of one of the @octokit packages that test/programs pins. */
export function published(file) {
  return JSON.parse(readFileSync(new URL(`../../programs/node_modules/@octokit/${file}`, import.meta.url)));
}

/** The first example of a route's successful answer. It is shared, so copy it to change it. */
export function exampleOf(route) {
  const [success] = Object.values(operationOf(route).responses);
  return follow(Object.values(jsonOf(success).examples)[0]).value;
}

/** Throws if the request has a parameter that the route lacks, or a value that it does not take. */
export function checkRequest(route, { query = {}, body }) {
  const { parameters = [], requestBody } = operationOf(route);
  for (const [name, text] of Object.entries(query)) {
    const { schema } = parameters.map(follow).find((each) => each.in === "query" && each.name === name) ?? {};
    if (!schema) throw new Error(`GitHub describes no parameter ${name} of ${route}`);
    check(schema, schema.type === "integer" ? Number(text) : text, `The parameter ${name} of ${route}`);
  }
  const schema = follow(jsonOf(requestBody)?.schema);
  const unknown = Object.keys(body ?? {}).find((name) => !schema?.properties[name]);
  if (unknown) throw new Error(`GitHub describes no field ${unknown} of ${route}`);
  if (schema) check(schema, body ?? {}, `The body of ${route}`);
}

/** Throws if the route has no such answer. Few routes list all of their errors, so any may give the common one. */
export function checkResponse(route, { status = 200, json }) {
  const response = operationOf(route).responses[status];
  if (!response && status < 400) throw new Error(`GitHub describes no ${status} of ${route}`);
  const common = status >= 400 ? follow({ $ref: "#/components/schemas/basic-error" }) : undefined;
  const schema = jsonOf(response)?.schema ?? common;
  if (schema) check(schema, json, `The ${status} of ${route}`);
}

function check(schema, value, what) {
  if (!validators.has(schema)) validators.set(schema, ajv.compile(jsonSchemaOf(schema)));
  const validate = validators.get(schema);
  if (!validate(value)) throw new Error(`${what} breaks GitHub's schema: ${ajv.errorsText(validate.errors)}`);
}

/** Rewrites OpenAPI 3.0's `nullable`, and gives Ajv only the components that are used, since the file has 13 MB. */
function jsonSchemaOf(node) {
  if (Array.isArray(node)) return node.map(jsonSchemaOf);
  if (typeof node !== "object" || node === null) return node;
  if (node.$ref) {
    const name = node.$ref.split("/").at(-1);
    if (!added.has(name) && added.add(name)) ajv.addSchema(jsonSchemaOf(follow(node)), name);
    return { $ref: name };
  }
  const { nullable, ...rest } = node;
  const schema = Object.fromEntries(Object.entries(rest).map(([key, value]) => [key, jsonSchemaOf(value)]));
  return nullable ? { if: { type: "null" }, else: schema } : schema;
}

function operationOf(route) {
  const [method, path] = route.split(" ");
  description ??= published("openapi/generated/api.github.com.json");
  const operation = description.paths[path]?.[method.toLowerCase()];
  if (!operation) throw new Error(`GitHub describes no ${route}`);
  return operation;
}

function jsonOf(message) {
  return follow(message)?.content?.["application/json"];
}

function follow(node) {
  const [, ...keys] = node?.$ref?.split("/") ?? [];
  return keys.length > 0 ? keys.reduce((parent, key) => parent[key], description) : node;
}
