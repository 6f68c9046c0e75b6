// Reading the JSON Schemas that pydantic writes.

import { sentence } from "../lib/format.js";
import { isRecord } from "../lib/json.js";

/** A schema with its `$ref` followed, and "X or null" turned into X with `nullable`. */
export function resolve(schema, root) {
  if (!isRecord(schema)) return {};
  const { $ref, anyOf, oneOf, ...own } = schema;
  if ($ref) {
    const name = $ref.split("/").pop();
    const { title, ...target } = resolve(root.$defs?.[name], root);
    return { ...target, typeName: title, ...own };
  }
  const choices = anyOf ?? oneOf;
  if (!choices) return "const" in own ? { ...own, enum: [own.const] } : own;
  const real = choices.filter((choice) => choice.type !== "null");
  const nullable = real.length < choices.length;
  return real.length === 1 ? { ...resolve(real[0], root), ...own, nullable } : { ...own, choices: real, nullable };
}

/** A field's own title if its author gave one; pydantic's made-up "Due Date" becomes "Due date". */
export function fieldLabel(name, schema) {
  const title = schema?.title;
  return title && title.toLowerCase() !== name.replaceAll("_", " ").toLowerCase() ? title : sentence(name);
}

const TYPES = { string: "text", integer: "whole number", number: "number", boolean: "yes or no", null: "nothing", object: "record" };

export function typeText(given, root = given, depth = 0) {
  const schema = resolve(given, root);
  const inner = (part) => (depth > 4 ? "…" : typeText(part, root, depth + 1));
  let text = schema.format ?? TYPES[schema.type] ?? "any value";
  if (schema.writeOnly) text = "secret";
  else if (schema.enum) text = `one of ${schema.enum.join(", ")}`;
  else if (schema.choices) text = schema.choices.map(inner).join(" or ");
  else if (schema.type === "array") text = `list of ${inner(schema.items)}`;
  else if (schema.properties) text = schema.typeName ?? schema.title ?? "record";
  return schema.nullable ? `${text}, or nothing` : text;
}
