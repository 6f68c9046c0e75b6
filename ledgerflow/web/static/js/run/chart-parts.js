// The pieces of the flow chart that show a run's state and can be pressed.

import { h } from "../lib/dom.js";
import { duration, secondsBetween } from "../lib/format.js";
import { kindIcon, kindText, shownStatus, statusIcon, statusText, traitsOf } from "../lib/vocabulary.js";
import { iconButton, meter } from "../lib/widgets.js";
import { t } from "../words/node.js";

const MAX_HELPERS = 8;
const MAX_ROUND_BUTTONS = 7;

export function selecting(row, view) {
  return { type: "button", "data-key": row.path, "data-path": row.path, "aria-pressed": String(view.shown === row.path), onclick: () => view.select(row.path) };
}

export function nodeBox(spec, row, { view, absent }, isBlock) {
  const left = isBlock && row?.status === "cancelled" && view.run.finished_by; // A `finish` ended it, not a person.
  const status = left ? "left" : view ? (row ? shownStatus(row) : absent) : "plain";
  const state = view ? [h("b", statusIcon(status), statusText(status)), ` · ${(row && remark(spec, row)) || kindText(spec.kind)}`] : kindText(spec.kind);
  const attributes = { class: isBlock ? "head" : traitsOf(spec).ends_workflow && "final", "data-status": status, "data-kind": spec.kind, title: [spec.name, spec.doc].filter(Boolean).join(": "), ...(row && selecting(row, view)) };
  return h(row ? "button.node" : "div.node", attributes, h("span.glyph", kindIcon(spec.kind)), h("span.name", spec.name), h("span.state", state));
}

function remark(spec, { details, attempts, started_at: started, ended_at: ended }) {
  const { is_block: isBlock, waits, calls_nodes: callsNodes } = traitsOf(spec);
  if (details.reused) return t("reused");
  if (details.by) return t("by hand");
  if (details.round) return t("round {round}", details);
  if (attempts > 1 && !isBlock && !waits && !callsNodes) return t("attempt {n}", { n: attempts });
  return started && ended && !Object.keys(spec.lists ?? {}).length && duration(secondsBetween(started, ended));
}

/** Rows that hang off a node: an agent's tool calls, a job's submission, a rollback's compensations. */
export function helperRows(owner, { scope, view }) {
  const below = (parent, depth) => scope.filter((row) => row.parent === parent.path).flatMap((row) => [{ ...row, depth }, ...(traitsOf(row).calls_nodes ? below(row, depth + 1) : [])]);
  const rows = below(owner, 0);
  if (!rows.length) return null;
  const name = (row) => (row.path.startsWith(`${row.parent}.`) ? row.path.slice(row.parent.length + 1) : row.name);
  const line = (row) => h("button", { ...selecting(row, view), "data-status": shownStatus(row), style: { marginLeft: `${12 * row.depth}px` } }, statusIcon(shownStatus(row)), name(row), h("span.unseen", statusText(shownStatus(row))));
  return h(".helpers", rows.length > MAX_HELPERS && h("span", t("{n} earlier", { n: rows.length - MAX_HELPERS })), rows.slice(-MAX_HELPERS).map(line));
}

export function roundPicker(key, total, chosen, view) {
  const choose = (index) => view.showRound(key, index === total - 1 ? Infinity : index);
  const near = (index) => total <= MAX_ROUND_BUTTONS || index === 0 || index === total - 1 || Math.abs(index - chosen) < 2;
  const option = (index) =>
    h("button", { type: "button", "data-key": `${key}@${index}`, "aria-label": t("Round {n}", { n: index + 1 }), "aria-pressed": String(index === chosen), onclick: () => choose(index) }, index + 1);
  return h(".rounds", t("Round"), " ", Array.from({ length: total }, (_, index) => (near(index) ? option(index) : near(index - 1) && "…")));
}

export function itemProgress({ count: total, succeeded, failed, skipped, cancelled }) {
  const others = [
    ["failed", failed, t("{n} failed", { n: failed })],
    ["skipped", skipped, t("{n} skipped", { n: skipped })],
    ["cancelled", cancelled, t("{n} cancelled", { n: cancelled })],
  ].filter(([, number]) => number > 0);
  return [
    h(".tally", h("b", t("{succeeded} of {total} done", { succeeded, total })), others.map(([status, , words]) => h("span.badge", { "data-status": status }, statusIcon(status), words))),
    meter({ succeeded: succeeded / total, ...Object.fromEntries(others.map(([status, number]) => [status, number / total])) }),
  ];
}

/** A fan-out's progress, and which item the chart below it shows. Items count from 0, as in their paths. */
export function itemTray(row, index, view) {
  const step = (label, symbol, to) => iconButton(label, symbol, () => view.showItem(row.path, to), { key: `${row.path} ${label}`, disabled: to < 0 || to >= row.details.count });
  const all = h("button.link", { type: "button", "data-key": `${row.path} all`, onclick: () => view.select(row.path) }, t("All items"));
  return h(".tray", itemProgress(row.details), h(".row", h(".row", step(t("Previous item"), "left", index - 1), t("Item {index}", { index: String(index) }), step(t("Next item"), "right", index + 1)), all));
}
