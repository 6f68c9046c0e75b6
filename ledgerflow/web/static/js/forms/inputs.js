// Editors for text, numbers, choices and JSON.

import { h } from "../lib/dom.js";
import { parse, scalarText } from "../lib/json.js";
import { select } from "../lib/widgets.js";
import { t } from "../words/forms.js";
import { Misfit, cannotBeBlank, control } from "./control.js";
import { editableNumber, readNumber, shownNumber } from "./numbers.js";
import { constraints, isDecimal } from "./schema.js";

const INPUT_TYPES = { email: "email", uri: "url" };
const UUID = /^(urn:uuid:)?\{?([0-9a-f]-?){32}\}?$/i;
const PROSE = /(^|_)(notes?|text|body|content|description|transcript|message|prompt|document|summary)$/i;

export function textInput(schema, value, saved, { name, top }) {
  const type = schema.writeOnly ? "password" : INPUT_TYPES[schema.format];
  const shared = { value: value ?? "", placeholder: typeof schema.examples?.[0] === "string" && schema.examples[0] };
  const input = type ? h("input", { ...shared, type, autocomplete: "off" }) : h("textarea", { ...shared, rows: 1, class: top && PROSE.test(name) && "roomy" });
  const interpret = (text) => {
    const length = [...text].length;
    if (input.validity.typeMismatch) throw new Misfit(type === "email" ? t("Enter an e-mail address, such as name@example.com.") : t("Enter a whole address, such as https://example.com."));
    if (schema.format === "uuid" && !UUID.test(text)) throw new Misfit(t("Enter a whole id, such as {example}.", { example: "123e4567-e89b-12d3-a456-426614174000" }));
    if (length < schema.minLength) throw new Misfit(t("Use at least {n} character.|Use at least {n} characters.", { n: schema.minLength }));
    if (length > schema.maxLength) throw new Misfit(t("Use at most {n} character.|Use at most {n} characters.", { n: schema.maxLength }));
    if (!matches(schema.pattern, text)) throw new Misfit(t("This is not in the expected form: {pattern}", { pattern: shared.placeholder || schema.pattern }));
    return text;
  };
  return control(input, { schema, value, saved, interpret, blank: "" });
}

/** The server's patterns know more of Unicode, and may not even compile here. In doubt, it is left to decide. */
function matches(pattern, text) {
  try {
    return !pattern || (/\\[wdsb]/i.test(pattern) && /[^\0-\x7f]/.test(text)) || new RegExp(pattern, "u").test(text);
  } catch {
    return true;
  }
}

export function numberInput(schema, value, saved) {
  const whole = schema.type === "integer";
  const limits = constraints(schema);
  // A phone's number pad has no minus sign.
  const inputmode = (limits.ge ?? limits.gt) >= 0 && (whole ? "numeric" : "decimal");
  const input = h("input.numeric", { inputmode, autocomplete: "off", value: value == null ? "" : editableNumber(scalarText(value)) });
  const interpret = (typed) => {
    const text = checkedNumber(typed, whole, limits);
    return isDecimal(schema) ? text : whole ? parse(text) : Number(text);
  };
  const note = h("p.muted.small.read-as");
  const editor = control(input, { schema, value, saved, interpret, note: !schema.writeOnly && note });
  // "1,234" is a thousand to some people and about one to others, so the page says which it took.
  const showReading = () => {
    const text = readNumber(input.value);
    note.textContent = text && editableNumber(text) !== input.value.trim() ? t("Read as {number}", { number: editableNumber(text) }) : "";
  };
  input.addEventListener("input", showReading);
  showReading();
  return editor;
}

export function checkedNumber(typed, whole, { gt, ge, lt, le, decimal_places: places, max_digits: digits } = {}) {
  const text = whole ? readNumber(typed)?.replace(/\.0+$/, "") : readNumber(typed);
  if (whole && !/^-?\d+$/.test(text)) throw new Misfit(t("Enter a whole number, such as {example}.", { example: shownNumber("1200") }));
  if (!text || !Number.isFinite(Number(text))) throw new Misfit(t("Enter a number, such as {example}.", { example: shownNumber("1234.50") }));
  const number = Number(text);
  if (number <= gt) throw new Misfit(t("Enter more than {limit}.", { limit: shownNumber(gt) }));
  if (number < ge) throw new Misfit(t("Enter at least {limit}.", { limit: shownNumber(ge) }));
  if (number >= lt) throw new Misfit(t("Enter less than {limit}.", { limit: shownNumber(lt) }));
  if (number > le) throw new Misfit(t("Enter at most {limit}.", { limit: shownNumber(le) }));
  if (/\.(\d*?)0*$/.exec(text)?.[1].length > places) throw new Misfit(t("Use at most {n} decimal place.|Use at most {n} decimal places.", { n: places }));
  if (!/e/i.test(text) && text.replace(/^-?0*|\.0*$|(?<=\.\d*)0+$|\./g, "").length > digits) throw new Misfit(t("Use at most {n} digit.|Use at most {n} digits.", { n: digits }));
  return text;
}

export function choiceInput(schema, value, saved) {
  const values = schema.enum ?? [true, false];
  const text = (choice) => (typeof choice === "boolean" ? (choice ? t("Yes") : t("No")) : String(choice));
  const chosen = values.length === 1 && schema.needed ? values[0] : value;
  // By value, not by place, so that a draft still means the same if a deploy has changed the choices.
  const choices = [["", cannotBeBlank(schema) ? t("Choose…") : t("No value")], ...values.map((choice) => [JSON.stringify(choice), text(choice)])];
  const input = select(choices, { value: values.includes(chosen) ? JSON.stringify(chosen) : "" });
  return control(input, { schema, value, saved, interpret: parse, whenBlank: t("Choose one.") });
}

export function jsonInput(schema, value, saved, { hasSecrets, depth }) {
  const input = h("textarea.json", { spellcheck: "false", placeholder: t("JSON, such as {example}", { example: '{"name": "value"}' }), value: JSON.stringify(value, null, 2) ?? "" });
  const interpret = (text) => {
    try {
      return parse(text.trim());
    } catch (error) {
      throw new Misfit(t("That is not valid JSON: {reason}", { reason: error.message }));
    }
  };
  const blank = schema.type === "object" ? {} : undefined;
  // It may stay blank if an empty record or null will do.
  const own = blank || !(depth || schema.type || schema.choices) ? {} : schema;
  return control(input, { schema: own, value, saved, interpret, blank, secret: hasSecrets });
}
