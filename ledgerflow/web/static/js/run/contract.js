// What a node takes, gives and promises, from its spec.

import { typeText } from "../forms/schema.js";
import { fields } from "../forms/value.js";
import { h } from "../lib/dom.js";
import { duration, plural, spending } from "../lib/format.js";

const RUNS_CODE = ["step", "action", "llm", "agent"];

function origin({ source, name, fields: rest, history, optional }) {
  const path = [name, ...rest].filter(Boolean).join(".");
  const from = { node: path, input: `the input's ${path}`, item: "the item", failure: "the failure", data: "its caller", owner: "the action" }[source];
  return ` from ${from}${history ? ", every round" : ""}${optional ? ", if there is one" : ""}`;
}

export function contract({ kind, reads, options, output, attempts, timeout, attached }) {
  const takes = Object.entries(reads.run ?? reads.prepare ?? reads.poll ?? {});
  const runsCode = RUNS_CODE.includes(kind);
  const gives = Object.entries(output.properties ?? {}).map(([name, schema]) => h("div", h("code", name), h("span.muted", ` ${typeText(schema, output)}`)));
  return fields([
    ["Takes", takes.length ? takes.map(([name, ref]) => h("div", h("code", name), h("span.muted", origin(ref)))) : "Nothing"],
    ["Gives", [h("div", typeText(output)), kind !== "approval" && gives]],
    ["Limits", runsCode && `${plural(attempts, "attempt")}, ${duration(timeout)} each`],
    ["Repeating", kind === "action" && (options.harmless ? "Harmless: it may be repeated or lost" : options.idempotent ? "Safe: it uses the same key each time" : "Never on a guess")],
    ["Undoing", kind === "action" && (attached.compensate ? "A rollback undoes it" : "It cannot be rolled back")],
    ["Model", typeof options.model === "string" && options.model],
    ["Tools", kind === "agent" && Object.keys(attached).join(", ")],
    ["Agents", kind === "team" && Object.keys(attached).join(", ")],
    ["Turns", options.max_turns && `At most ${options.max_turns}`],
    ["Handoffs", kind === "team" && `At most ${options.max_handoffs}`],
    ["Decided by", ["approval", "ask"].includes(kind) && (options.approvers?.join(", ") ?? "Anyone who may approve")],
    ["Waits up to", !runsCode && options.timeout && duration(options.timeout)],
    ["At a time", options.limit && plural(options.limit, "item")],
    ["Rounds", options.max_rounds && `At most ${options.max_rounds}`],
    ["Budget", options.budget && spending(options.budget)],
  ]);
}
