// One workflow: its chart, and how its runs have gone.

import { get, may, withQuery, workflowPath } from "../api.js";
import { h } from "../lib/dom.js";
import { cost, count, duration, percent, spending } from "../lib/format.js";
import { badge, caseText, kindText, learnKinds } from "../lib/vocabulary.js";
import { linkButton, meter, pageHead, table } from "../lib/widgets.js";
import { centre, flowChart } from "../run/chart.js";

const rate = (share, status) => (share == null ? h(".rate.muted", h("span"), "–") : h(".rate", meter({ [status]: share }), percent(share)));
const section = (title, body) => h("section.card.flush", h("h2", title), body);

export async function workflowPage({ params: [name] }) {
  const [workflow, stats] = await Promise.all([get(workflowPath(name)), get(`${workflowPath(name)}/stats`)]);
  learnKinds(workflow);
  const runs = (status) => withQuery("/runs", { workflow: name, status });
  const figure = (label, value, note) => h(".card", h("dt", label), h("dd", value), note && h("dd.note", note));
  const byStatus = Object.entries(stats.statuses).filter(([, number]) => number);
  const nodeColumns = [
    ["Node", (node) => [h("div", h("b", node.spec.replace(/~\d+/g, ""))), h(".muted.small", kindText(node.kind))]],
    ["Ran", (node) => count(node.count), "number"],
    ["Success rate", (node) => rate(node.success_rate, "succeeded")],
    ["Median", (node) => duration(node.p50), "number"],
    ["p95", (node) => duration(node.p95), "number"],
  ];
  const branchColumns = [
    ["At", (branch) => h("b", branch.name)],
    ["Branch", (branch) => h(".row", caseText(branch.case), branch.never_taken && h("span.tag.warn", "Never taken"))],
    ["Taken", (branch) => count(branch.hits), "number"],
    ["Hit rate", (branch) => rate(branch.rate, "running")],
  ];
  return h(
    ".page",
    pageHead(name, workflow.description, linkButton("Runs", runs(), "list"), may("start") && linkButton("Start a run", `${workflowPath(name)}/start`, "play", "primary")),
    h(
      "dl.figures",
      figure("Runs", count(stats.runs)),
      figure("Completion rate", percent(stats.completion_rate), "of the runs that have ended"),
      figure("Median time", duration(stats.p50), stats.p95 != null && `p95 ${duration(stats.p95)}`),
      figure("Cost per run", stats.cost_per_run ? cost(stats.cost_per_run) : "–", spending(stats.spent) || "No model calls"),
    ),
    h(".row.spread", h(".row", byStatus.map(([status, number]) => h("a", { href: runs(status) }, badge(status, ` · ${count(number)}`)))), h("p.muted.small", stats.scope)),
    h(
      ".halves",
      h(".page", section("Nodes", table(nodeColumns, stats.nodes)), stats.branches.length > 0 && section("Branches", table(branchColumns, stats.branches))),
      section("Flow", centre(h(".canvas", { tabindex: 0, role: "group", "aria-label": "Flow chart" }, flowChart(workflow.specs)))),
    ),
  );
}
