// One run: where it is, why it stopped and what to do next. Each part is redrawn only when its own facts change.

import { get, runPath, workflowPath } from "../api.js";
import { showValue } from "../forms/value.js";
import { cardList } from "../lib/cards.js";
import { h, update } from "../lib/dom.js";
import { duration, secondsBetween, shortId, spending, when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { badge, learnKinds, statusText } from "../lib/vocabulary.js";
import { problemLine, tabs } from "../lib/widgets.js";
import { artifactList } from "../run/artifacts.js";
import { attentionItems, noticeCard, runNotices } from "../run/attention.js";
import { centre, fit, flowChart } from "../run/chart.js";
import { controls } from "../run/controls.js";
import { historyPage } from "../run/history.js";
import { inspector } from "../run/inspector.js";
import { reviewCard } from "../run/review.js";
import { runStream } from "../run/stream.js";
import { timeline } from "../run/timeline.js";
import { RunView } from "../run/view.js";

const MAX_RECEIPTS = 3;

export async function runPage({ params: [id], query, signal }) {
  let tab = "Flow", historyAfter = null, input, lastOpen = "", bringIntoView = false;
  const view = new RunView(id, query.get("node"), ({ selection } = {}) => {
    bringIntoView ||= selection;
    refresh();
  });
  const { workflow: name, version } = await get(view.path, { limit: 0 });
  const workflow = await get(workflowPath(name), { version });
  const { specs } = workflow;
  learnKinds(workflow);
  await view.load();

  const [head, notices, body, result, problem] = [h("header.page-head"), h(".stack"), h("div", { role: "tabpanel" }), h(".slot.first"), problemLine()];
  const announcement = h("p.unseen", { role: "status" });
  const refresh = keepFresh(async () => (await view.load(), draw()), 5, signal, reportTo(problem));
  const stream = runStream(view, signal, { onchange: refresh, ontoken: (path) => path === view.detail?.path && panel.showTokens() });
  const can = controls(id, refresh);
  const panel = inspector(view, specs, can, stream);
  const reviews = cardList((approval, close) => reviewCard(approval, close, refresh), MAX_RECEIPTS);
  const attention = cardList(noticeCard, MAX_RECEIPTS);
  const side = h(".stack.side", h(".stack.cards-and-clear.first", reviews.element, reviews.clearButton), panel.element, result);

  // Each tab gives the facts that it depends on, and how to draw it.
  const TABS = {
    Flow: () => [view.signature, () => flowChart(specs, view)],
    Timeline: () => [[view.signature, view.ended || Date.now()], () => timeline(view)],
    async Input() {
      input ??= await get(`${view.path}/input`);
      return [null, () => showValue(input.input, workflow.input_schema)];
    },
    Artifacts: () => artifactList(view),
    History: () => historyPage(view, historyAfter, (after) => ((historyAfter = after), drawTab())),
  };

  async function drawTab() {
    const name = tab;
    const [facts, drawing] = await TABS[name]();
    if (name !== tab) return;
    body.className = name === "Flow" ? "canvas" : "padded";
    update(body, [name, facts], drawing);
    if (name === "Flow") fit(body);
  }

  async function draw() {
    const { run } = view;
    stream.follow();
    const undoable = view.ended && !run.rollback && Object.values(specs).some((spec) => spec.attached.compensate);
    const { nodes, output, last_event, updated_at, node_count, next_offset, ...facts } = run;
    update(head, facts, () => heading(run, [undoable && can.rollback(run), !view.ended && !run.rollback && run.status !== "cancelling" && can.cancel(run)]));
    update(announcement, run.status, () => `Run status: ${statusText(run.status)}`);
    const { stopped } = view;
    attention.show(attentionItems(run, stopped, can, (path) => view.select(path)), (item) => stopped.some((row) => row.shown === item.id && row.status === "waiting"));
    update(notices, [facts, stopped], () => runNotices(run, stopped));
    reviews.show(view.approvals);
    side.classList.toggle("chosen", Boolean(view.selected));
    update(result, [run.status, run.ended_at], () => run.status === "completed" && h("section.card.stack.result", h("h2", "Result"), showValue(output, specs[""].output)));
    const open = view.approvals.map((approval) => approval.id).join();
    if (open !== lastOpen) dispatchEvent(new Event("inboxchanged"));
    lastOpen = open;
    await Promise.all([drawTab(), view.loadDetail().then(panel.draw)]);
    if (bringIntoView && view.detail?.path === view.selected) {
      bringIntoView = false;
      panel.element.scrollTop = 0;
      panel.element.querySelector("h2").scrollIntoView({ block: "nearest" });
    }
  }

  await draw();
  const main = h(".card.flush", tabs(Object.keys(TABS), (name) => ((tab = name), drawTab().then(() => centre(body), reportTo(problem)))), centre(body));
  const broad = Object.values(specs).some((spec) => Object.keys(spec.lists).length > 1);
  return h(".page", head, announcement, problem, h(".stack.cards-and-clear", attention.element, attention.clearButton), notices, h(".workspace", { class: broad && "broad" }, main, side));
}

function heading(run, actions) {
  const facts = [
    h("span", { title: run.id }, "Run ", h("b", shortId(run.id))),
    run.key && !run.key.startsWith("web-") && h("span", "Key ", h("b", run.key)),
    h("span", "Started ", h("b", when(run.created_at))),
    run.ended_at && h("span", "Took ", h("b", duration(secondsBetween(run.created_at, run.ended_at)))),
    spending(run.spent) && h("span", "Model use ", h("b", spending(run.spent))),
    run.forked_from && h("a", { href: runPath(run.forked_from) }, `Forked from ${shortId(run.forked_from)}`),
    run.latest_fork && h("a", { href: runPath(run.latest_fork) }, `Forked to ${shortId(run.latest_fork)}`),
  ];
  const download = h("a.button", { href: `/api${runPath(run.id)}/record`, download: `${run.workflow}-${run.id}.json`, "data-key": "download" }, icon("download"), "Download JSON");
  return [
    h("div", h(".row", h("h1", h("a", { href: workflowPath(run.workflow), "data-key": "workflow" }, run.workflow)), badge(run.status)), h(".facts", facts)),
    h(".row", download, actions),
  ];
}
