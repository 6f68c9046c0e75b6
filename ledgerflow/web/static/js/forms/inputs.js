// Editors for single values. An editor is {element, read}; `read` gives undefined while it is blank.

import { h } from "../lib/dom.js";
import { parse, scalarText } from "../lib/json.js";
import { select } from "../lib/widgets.js";

const INPUT_TYPES = { date: "date", email: "email", uri: "url" };
const PROSE = /(^|_)(notes?|text|body|content|description|transcript|message|prompt|document|summary)$/i;

export function textInput(schema, value, { name, top }) {
  const type = schema.writeOnly ? "password" : INPUT_TYPES[schema.format];
  const shared = { value: value ?? "", required: schema.needed && Boolean(schema.minLength || schema.format), placeholder: placeholder(schema) };
  const element = type ? h("input", { ...shared, type, autocomplete: "off" }) : h("textarea", { ...shared, rows: 1, class: top && PROSE.test(name) && "roomy" });
  const shown = element.value; // The browser rewrites line ends, which must not count as an edit.
  return { element, read: () => (element.value === shown && value != null ? value : element.value || undefined), blank: "" };
}

function placeholder(schema) {
  return typeof schema.examples?.[0] === "string" ? schema.examples[0] : { "date-time": "2030-01-31T09:00:00Z", time: "09:00", duration: "PT1H30M" }[schema.format];
}

export function numberInput(schema, value) {
  const whole = schema.type === "integer";
  const limits = { min: schema.minimum, max: schema.maximum, step: whole ? 1 : "any", required: schema.needed };
  const element = h("input", { type: "number", ...limits, value: value == null ? "" : scalarText(value) });
  const read = () => (element.value === "" ? undefined : /^-?[1-9]\d*$/.test(element.value) ? parse(element.value) : element.valueAsNumber);
  return { element, read };
}

export function choiceInput(schema, value) {
  const values = schema.enum ?? [true, false];
  const text = (choice) => (typeof choice === "boolean" ? (choice ? "Yes" : "No") : String(choice));
  const chosen = values.length === 1 && schema.needed ? 0 : values.indexOf(value);
  const choices = [["", schema.needed ? "Choose…" : "No value"], ...values.map((choice, index) => [String(index), text(choice)])];
  const element = select(choices, { required: schema.needed, value: chosen < 0 ? "" : String(chosen) });
  return { element, read: () => (element.value === "" ? undefined : values[element.value]) };
}

export function jsonInput(schema, value) {
  const element = h("textarea.json", { spellcheck: "false", placeholder: 'JSON, such as {"name": "value"} or "text"', value: JSON.stringify(value, null, 2) ?? "" });
  const read = () => {
    try {
      return element.value.trim() ? parse(element.value.trim()) : undefined;
    } catch (error) {
      element.focus();
      throw new Error(`That is not valid JSON: ${error.message}`);
    }
  };
  return { element, read, blank: schema.type === "object" ? {} : undefined };
}
