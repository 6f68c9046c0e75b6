// A form made from a JSON Schema. It starts runs, edits subjects, answers questions and supplies outputs.

import { fill, h, newId } from "../lib/dom.js";
import { isExactNumber, isRecord } from "../lib/json.js";
import { button, iconButton } from "../lib/widgets.js";
import { choiceInput, jsonInput, numberInput, textInput } from "./inputs.js";
import { fieldLabel, resolve } from "./schema.js";

const MAX_ENTRIES = 200; // Longer lists are edited as JSON.
const MAX_DEPTH = 12;

/** Returns {element, read}. The person can switch between fields and JSON without losing what they typed. */
export function schemaForm(root, value, label = "Value") {
  const body = h("div");
  let current, asJson = false;
  const read = () => settled(current, resolve(root, root)) ?? null;
  const draw = (shown) => {
    const schema = { ...resolve(root, root), needed: true };
    schema.needed = !schema.nullable;
    current = asJson ? jsonInput({}, shown) : editor(schema, shown, { root, name: label, depth: 0 });
    fill(body, current.element.matches(".group") ? current.element : field(asJson ? `${label} as JSON` : label, {}, current));
  };
  const toggle = button("Edit as JSON", () => {
    const shown = read();
    asJson = !asJson;
    toggle.textContent = asJson ? "Edit as a form" : "Edit as JSON";
    draw(shown ?? undefined);
  }, { look: "quiet" });
  draw(value);
  toggle.hidden = current.element.matches(".json");
  return { element: h(".stack", body, h(".row", toggle)), read };
}

function editor(schema, value, place) {
  if (value === undefined) value = schema.default;
  if (schema.type === "null") return { element: h("p.muted", "There is nothing to fill in."), read: () => null };
  if (!fits(schema, value) || place.depth > MAX_DEPTH) return jsonInput(schema, value);
  if (schema.enum || schema.type === "boolean") return choiceInput(schema, value);
  if (schema.type === "string" || isDecimal(schema)) return textInput(schema, value, place);
  if (schema.type === "integer" || schema.type === "number") return numberInput(schema, value);
  const container = schema.properties ? recordEditor : schema.type === "array" && schema.items && !schema.prefixItems ? listEditor : null;
  if (!container) return jsonInput(schema, value);
  return schema.needed ? container(schema, value, place) : optionalEditor(container, schema, value, place);
}

const isDecimal = (schema) => schema.choices?.map((choice) => choice.type).join() === "number,string";

/** A value that the fields could not hold is edited as JSON, so that nothing of it is lost. */
function fits(schema, value) {
  if (value == null) return true;
  if (schema.enum) return schema.enum.includes(value);
  if (schema.properties) return isRecord(value);
  if (schema.type === "array") return Array.isArray(value) && value.length <= MAX_ENTRIES;
  if (schema.type === "integer" || schema.type === "number") return typeof value === "number" || isExactNumber(value);
  return typeof value === (isDecimal(schema) ? "string" : schema.type);
}

/** What a part that must be present stands for while it is blank. */
function settled(part, schema) {
  const value = part.read();
  return value !== undefined ? value : schema.nullable ? null : part.blank;
}

function field(label, schema, { element }) {
  const single = element.matches("input, select, textarea");
  const [id, hintId] = [newId(), newId()];
  const title = single ? h("label", { for: id }, label) : h("span.label", { id }, label);
  if (single) element.id = id;
  if (single && schema.description) element.setAttribute("aria-describedby", hintId);
  return h(
    ".field",
    single ? {} : { role: "group", "aria-labelledby": id },
    h("div", title, schema.needed === false && h("span.optional.small", "optional")),
    schema.description && h("p.muted.small", { id: hintId }, schema.description),
    element,
  );
}

function recordEditor(schema, value, { root, depth }) {
  const given = new Map(Object.entries(value ?? {}));
  const parts = Object.entries(schema.properties).map(([name, declared]) => {
    const required = schema.required?.includes(name) ?? false;
    const own = resolve(declared, root);
    own.needed = required && !own.nullable;
    const part = editor(own, given.get(name), { root, name, depth: depth + 1, top: depth === 0 });
    const wasFilled = given.has(name) || own.default != null;
    // Clearing a field must clear it, not bring its default back.
    const read = () => (required || wasFilled ? settled(part, own) : part.read());
    return { name, read, element: field(fieldLabel(name, declared), own, part) };
  });
  const read = () => {
    const entries = new Map([...given, ...parts.map((part) => [part.name, part.read()])]);
    return Object.fromEntries([...entries].filter(([, entry]) => entry !== undefined));
  };
  return { element: h(".group", parts.map((part) => part.element)), read };
}

function listEditor(schema, value, place) {
  const itemSchema = resolve(schema.items, place.root);
  itemSchema.needed = !itemSchema.nullable;
  const parts = new Set();
  const add = (item) => {
    const part = editor(itemSchema, item, { ...place, depth: place.depth + 1, top: false });
    const remove = () => (parts.delete(part), entry.remove(), adder.focus());
    const entry = h(".entry", part.element, iconButton("Remove this item", "cross", remove));
    if (part.element.matches("input, select, textarea")) part.element.ariaLabel = `Item of ${place.name}`;
    parts.add(part);
    adder.before(entry);
    return entry;
  };
  const adder = button("Add an item", () => add().querySelector("input, select, textarea, button").focus(), { look: "quiet", symbol: "plus" });
  const element = h(".list", adder);
  (value ?? []).forEach((item) => add(item));
  return { element, read: () => [...parts].map((part) => settled(part, itemSchema) ?? null) };
}

/** A record or list that may be left out is only built when wanted, which also ends recursive schemas. */
function optionalEditor(container, schema, value, place) {
  if (container === listEditor) {
    const list = listEditor(schema, value, place);
    const read = () => (value == null && !list.read().length ? undefined : list.read());
    return { element: list.element, read };
  }
  const element = h(".stack");
  let part;
  const draw = (shown) => {
    part = shown && container(schema, shown, place);
    const flip = () => (draw(part ? null : {}), element.querySelector("input, select, textarea, button").focus());
    fill(element, part?.element, h(".row", button(part ? "Leave out" : "Fill in", flip, { look: "quiet", symbol: part ? "cross" : "plus" })));
  };
  draw(value);
  return { element, read: () => part?.read() };
}
