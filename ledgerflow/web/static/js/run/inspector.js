// The side panel: all that is known about one node.

import { fields, showText, showValue } from "../forms/value.js";
import { fill, h, update } from "../lib/dom.js";
import { duration, fullTime, plural, secondsBetween, spending, when } from "../lib/format.js";
import { badge, calledText, kindPurpose, kindText, shownStatus, traitsOf } from "../lib/vocabulary.js";
import { disclosure, iconButton } from "../lib/widgets.js";
import { nodeControls } from "./attention.js";
import { contract } from "./contract.js";
import { eventList } from "./history.js";
import { itemBrowser } from "./items.js";
import { modelCalls } from "./model-calls.js";
import { itemsOf } from "./rounds.js";

const MAX_EVENTS = 50;

const section = (title, ...body) => h("section", h("h3", title), body);

export function inspector(view, specs, can, stream) {
  const [head, items, values, calls, record] = [h(".stack"), h(".stack"), h(".stack"), h(".stack"), h(".stack")];
  const liveText = h("pre.live");
  const live = h("section", { hidden: true }, h("h3", "The model is writing"), liveText);
  const element = h("aside.card.stack.inspector", { "aria-label": "Node details", hidden: true }, head, live, items, values, calls, record);
  let browser = null;

  function showTokens() {
    const text = view.detail?.status === "running" ? stream.textOf(view.detail.path) : "";
    live.hidden = !text;
    liveText.textContent = text;
    liveText.scrollTop = liveText.scrollHeight;
  }

  async function draw() {
    const { detail: node, run } = view;
    element.hidden = !node;
    if (!node) return;
    const spec = traitsOf(node).undoes ? null : specs[node.spec];
    const { events, inputs, output, model_calls: made = [], ...row } = node;
    const tools = view.rows.filter((other) => other.parent === node.path && traitsOf(node).calls_nodes);
    update(head, [row, run.status, run.rollback, view.selected], () => [summary(node, view), h(".row", (view.selected || run.status !== "failed") && nodeControls(node, can))]);
    update(values, [node.path, node.status, node.error, inputs, node.ended_at], () => valueSections(node));
    update(calls, [node.path, made, tools], () => [made.length > 0 && section("Model calls", modelCalls(made)), tools.length > 0 && section(calledText(node.kind).rows, toolCalls(tools, view))]);
    update(record, [node.path, events.length], () => [
      events.length > 0 && section("Attempts and history", events.length > MAX_EVENTS && h("p.muted.small", `The latest ${MAX_EVENTS}.`), eventList(events.slice(-MAX_EVENTS))),
      spec && section("Contract", contract(spec), node.idempotency_key && h("p.muted.small", "Idempotency key ", h("code", node.idempotency_key))),
    ]);
    showTokens();
    if (browser?.path !== node.path) {
      browser = node.details.count ? itemBrowser(view, node.path) : null;
      fill(items, browser?.element);
    }
    await browser?.refresh(node);
  }

  return { element, draw, showTokens };
}

function summary(node, view) {
  const { started_at: started, ended_at: ended, details } = node;
  const [each, index] = itemsOf(node.path).at(-1) ?? [];
  const round = /@(\d+)$/.exec(node.path)?.[1];
  const facts = [
    h("span", kindText(node.kind)),
    each && h("button.link", { type: "button", onclick: () => view.select(each) }, `Item ${index} of ${each}`),
    round && h("span", `Round ${round}`),
    started && ended && h("span", { title: `Started ${fullTime(started)}` }, "Took ", h("b", duration(secondsBetween(started, ended)))),
    node.attempts > 1 && h("span", plural(node.attempts, "attempt")),
    node.due_at && ["waiting", "waiting_human"].includes(node.status) && h("span", "Due ", when(node.due_at)),
    details.by && h("span", "By ", h("b", details.by)),
    details.late_results && h("span", h("b", plural(details.late_results, "late result")), " from an attempt that was given up"),
    details.rollback && h("span", "Rollback ", h("b", details.rollback)),
    details.spent && h("span", spending(details.spent)),
  ];
  return [
    h(".row.spread", h(".row", h("h2", node.name), badge(shownStatus(node))), view.selected && iconButton("Close the details", "cross", () => view.select(null))),
    h(".facts", facts),
    h("p.text", node.description || kindPurpose(node.kind)),
  ];
}

function valueSections({ error, status, details, output, output_schema: schema, inputs }) {
  const decided = details.decision && output;
  return [
    error && status !== "succeeded" && section(
      "What went wrong",
      h("p.problem", error.message),
      h("p.muted.small", "Code ", h("code", error.code)),
      error.raw && disclosure("What it returned", showText(error.raw)),
      error.traceback && disclosure("Traceback", h("pre", error.traceback)),
    ),
    decided && section("Decision", decision(output)),
    !decided && status === "succeeded" && section("Output", showValue(output, schema)),
    Object.keys(inputs).length > 0 && section("Inputs", showValue(inputs)),
  ];
}

function decision({ by, approvers, comment, auto, value }) {
  const who = auto ? "Nobody: no approval was needed" : (approvers?.join(", ") ?? by);
  return [fields([["By", who], ["Comment", comment && showText(comment)]]), showValue(value)];
}

function toolCalls(rows, view) {
  return rows.map((row) => h(".row.spread", h("button.link", { type: "button", "data-key": row.path, onclick: () => view.select(row.path) }, row.path.slice(row.parent.length + 1)), badge(shownStatus(row))));
}
