// What a node takes, gives and promises, from its spec.

import { typeText } from "../forms/schema.js";
import { fields } from "../forms/value.js";
import { h } from "../lib/dom.js";
import { duration, plural, spending } from "../lib/format.js";
import { calledText, traitsOf } from "../lib/vocabulary.js";

function origin({ source, name, fields: rest, history, optional }) {
  const path = [name, ...rest].filter(Boolean).join(".");
  const from = { node: path, input: `the input's ${path}`, item: "the item", failure: "the failure", data: "its caller", owner: "the action" }[source];
  return ` from ${from}${history ? ", every round" : ""}${optional ? ", if there is one" : ""}`;
}

export function contract({ kind, reads, options, output, attempts, timeout, attached }) {
  const takes = Object.entries(reads.run ?? reads.prepare ?? reads.poll ?? {});
  const traits = traitsOf({ kind });
  const runsCode = traits.read_only || traits.has_effects || traits.calls_model;
  const givesDecision = traits.needs_person && !traits.takes_answer;
  const gives = Object.entries(output.properties ?? {}).map(([name, schema]) => h("div", h("code", name), h("span.muted", ` ${typeText(schema, output)}`)));
  return fields([
    ["Takes", takes.length ? takes.map(([name, ref]) => h("div", h("code", name), h("span.muted", origin(ref)))) : "Nothing"],
    ["Gives", [h("div", typeText(output)), !givesDecision && gives]],
    ["Limits", runsCode && `${plural(attempts, "attempt")}, ${duration(timeout)} each`],
    ["Repeating", traits.has_effects && (options.harmless ? "Harmless: it may be repeated or lost" : options.idempotent ? "Safe: it uses the same key each time" : "Never on a guess")],
    ["Undoing", traits.has_effects && (attached.compensate ? "A rollback undoes it" : "It cannot be rolled back")],
    ["Model", typeof options.model === "string" && options.model],
    [calledText(kind).list, traits.calls_nodes && Object.keys(attached).join(", ")],
    ["Turns", options.max_turns && `At most ${options.max_turns}`],
    ["Handoffs", options.max_handoffs != null && `At most ${options.max_handoffs}`],
    ["Decided by", traits.needs_person && (options.approvers?.join(", ") ?? "Anyone who may approve")],
    ["Waits up to", !runsCode && options.timeout && duration(options.timeout)],
    ["At a time", options.limit && plural(options.limit, "item")],
    ["Rounds", options.max_rounds && `At most ${options.max_rounds}`],
    ["Budget", options.budget && spending(options.budget)],
  ]);
}
