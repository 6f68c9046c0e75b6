// What the editors of single values share. An editor is {element, read, save}, with the `input` that a label is for.
// `read(partial)` gives undefined while it is blank, and `save()` what a draft needs to bring it back as it is.

import { h, newId } from "../lib/dom.js";
import { Unstored, unwrap } from "../lib/drafts.js";
import { t } from "../words/forms.js";

/** Why a field's text cannot be used, in words for the person who typed it. */
export class Misfit extends Error {}

/** A line under `input` that says what is wrong with it. `say()` clears it, as typing does. */
export function fieldProblem(input) {
  const element = h("p.misfit", { id: newId() });
  const say = (...words) => {
    element.replaceChildren(...words.flat());
    input.ariaInvalid = words.length ? "true" : null;
  };
  describe(input, element);
  input.addEventListener("input", () => say());
  return { element, say };
}

/** A field that came with a value, such as its default, can be cleared only if null or its `blank` will do. */
export const cannotBeBlank = (schema, blank) => Boolean(schema.needed || (schema.hadValue && !schema.nullable && blank === undefined));

export function describe(input, note) {
  note.id ||= newId();
  input.setAttribute("aria-describedby", [input.getAttribute("aria-describedby"), note.id].filter(Boolean).join(" "));
}

/**
 * `input` shows `value`, or else the `saved` text of a draft. `interpret(text)` gives the value of other text, or throws a
 * Misfit. A value that nobody has touched is kept exactly, though its text may show less of it.
 */
export function control(input, { schema, value, saved, interpret, blank, note, secret = schema.writeOnly, whenBlank = t("Fill this in.") }) {
  const untouched = input.value;
  if (typeof unwrap(saved) === "string") input.value = unwrap(saved);
  const problem = fieldProblem(input);
  const mustBeFilled = cannotBeBlank(schema, blank);
  if (mustBeFilled) input.ariaRequired = "true";
  if (note) describe(input, note);

  function current(partial) {
    if (input.value === untouched && value != null && !input.validity.badInput) return value;
    if (input.value.trim() || input.validity.badInput) return interpret(input.value);
    if (mustBeFilled && !partial) throw new Misfit(whenBlank);
    return undefined;
  }

  function read(partial) {
    problem.say();
    try {
      return current(partial);
    } catch (error) {
      if (!(error instanceof Misfit)) throw error;
      problem.say(error.message);
    }
  }

  const save = () => (secret ? new Unstored(input.value) : input.value);
  return { element: h(".control", input, note, problem.element), input, read, save, blank, mustBeFilled };
}
