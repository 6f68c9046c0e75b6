// The list of runs. Its filters live in the address, so a view can be shared.

import { get, may, runPath, withQuery, workflowPath } from "../api.js";
import { h, update } from "../lib/dom.js";
import { duration, secondsBetween, sentence, shortId, when } from "../lib/format.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { RUN_STATUSES, badge, statusText } from "../lib/vocabulary.js";
import { button, empty, labelled, linkButton, pageHead, problemLine, select, table } from "../lib/widgets.js";

const PAGE = 50;

export function runTable(runs) {
  const name = (run) => [
    h("div", h("a", { href: runPath(run.id), "data-key": run.id }, run.workflow)),
    h(".muted.small.clip", run.key && !run.key.startsWith("web-") ? run.key : shortId(run.id)),
  ];
  const why = (run) => h(".muted.clip", run.error?.message ?? (run.reason && run.reason !== run.status ? sentence(run.reason) : ""));
  const columns = [
    ["Run", name],
    ["Status", (run) => badge(run.status)],
    ["Why it stopped", why, "wide-only"],
    ["Started", (run) => when(run.created_at), "muted nowrap"],
    ["Took", (run) => (run.ended_at ? duration(secondsBetween(run.created_at, run.ended_at)) : "–"), "number muted wide-only"],
  ];
  return h(".runs", table(columns, runs));
}

export async function runsPage({ query, signal }) {
  const { workflows } = await get("/workflows");
  const names = [...new Set([...workflows.map((workflow) => workflow.name), query.get("workflow")])].filter(Boolean);
  const controls = {
    workflow: select([["", "All workflows"], ...names.map((name) => [name, name])]),
    status: select([["", "Any status"], ...RUN_STATUSES.map((status) => [status, statusText(status)])]),
    key: h("input", { type: "search", placeholder: "Exact key" }),
    from: h("input", { type: "date", max: "9999-12-31" }),
    to: h("input", { type: "date", max: "9999-12-31" }),
  };
  for (const [name, control] of Object.entries(controls)) control.value = query.get(name) ?? "";
  const chosen = () => Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()]));
  const [list, pager, problem] = [h(".card.flush"), h(".row.actions"), problemLine()];
  let cursors = [];

  async function load() {
    const { from, to, ...filters } = chosen();
    const times = { since: from && new Date(`${from}T00:00`).toISOString(), until: to && new Date(`${to}T24:00`).toISOString() };
    const { runs, next_cursor: next } = await get("/runs", { ...filters, ...times, cursor: cursors.at(-1), limit: PAGE });
    const filtered = Object.values(chosen()).some(Boolean);
    const nothing = filtered ? ["No runs match", "Try fewer filters."] : ["No runs yet", "Runs appear here as soon as they start."];
    update(list, [runs, filtered], () => (runs.length ? runTable(runs) : empty("list", ...nothing)));
    update(pager, [cursors, next], () => [
      cursors.length > 0 && button("Newer", () => turn(cursors.slice(0, -1)), { symbol: "left" }),
      next && button("Older", () => turn([...cursors, next]), { symbol: "right" }),
    ]);
  }

  function turn(to) {
    cursors = to;
    history.replaceState(null, "", withQuery("/runs", chosen()));
    refresh();
  }

  await load();
  const refresh = keepFresh(load, 3, signal, reportTo(problem));
  const start = workflows.length === 1 ? `${workflowPath(workflows[0].name)}/start` : "/workflows";
  return h(
    ".page",
    pageHead("Runs", "Newest first.", may("start") && linkButton("Start a run", start, "play", "primary")),
    h(".filters", { role: "search", oninput: () => turn([]) }, Object.entries(controls).map(([name, control]) => labelled(sentence(name), control))),
    problem,
    list,
    pager,
  );
}
