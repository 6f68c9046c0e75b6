// The list of runs. Its filters and its page live in the address, so a view can be shared, and Back returns to it.

import { get, may, runPath, withQuery, workflowPath } from "../api.js";
import { now } from "../lib/clock.js";
import { fill, h, update } from "../lib/dom.js";
import { count, duration, fullTime, secondsBetween, sentence, shortId, when } from "../lib/format.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { hasEnded, statusText } from "../lib/vocabulary.js";
import { button, empty, linkButton, pageHead, problemLine, table } from "../lib/widgets.js";
import { go } from "../router.js";
import { holdText } from "../run/holds.js";
import { runStatus } from "../run/notices.js";
import { askForAll } from "../selection/bulk.js";
import { FILTER_NAMES, filterForm, filtersIn, timeOf } from "../selection/filters.js";
import { resultsButton } from "../stats/results.js";
import { t } from "../words/runs.js";

const PAGE = 50, MAX_CAUSES = 8;

export function runTable(runs) {
  const name = (run) => [
    h("div", h("a", { href: runPath(run.id), "data-key": run.id }, run.workflow)),
    h(".muted.small.clip", run.key && !run.key.startsWith("web-") ? run.key : shortId(run.id)),
  ];
  const labels = (run) => h(".run-labels", Object.entries(run.labels).map((pair) => h("span.tag", pair.join("="))));
  const why = (run) => h(".muted.clip", holdText(run) || (run.error?.message ?? (run.reason && run.reason !== run.status ? sentence(run.reason) : "")));
  const columns = [
    [t("Run"), name],
    [t("Status"), (run) => h(".row", runStatus(run))],
    runs.some((run) => Object.keys(run.labels).length) && [t("Labels"), labels, "wide-only"],
    [t("Why it stopped"), why, "wide-only"],
    [t("Started"), (run) => when(run.created_at), "muted nowrap"],
    [t("Took"), (run) => (run.ended_at ? duration(secondsBetween(run.created_at, run.ended_at)) : "–"), "number muted wide-only"],
  ];
  return h(".runs", table(columns.filter(Boolean), runs));
}

function causeTable(causes, filters) {
  const what = ({ workflow, node, reason, message }) => [
    h("a", { href: withQuery("/runs", { ...filters, workflow, node, reason }) }, [workflow, node, reason].filter(Boolean).join(" · ")),
    h(".muted.small.clip", message),
  ];
  const columns = [
    [t("Runs"), (cause) => h("b", count(cause.count)), "number"],
    [t("Cause"), what],
    [t("Began"), (cause) => when(cause.first_at), "muted nowrap"],
    [t("Latest"), (cause) => when(cause.last_at), "muted nowrap wide-only"],
    [t("Example"), (cause) => h("a.nowrap", { href: runPath(cause.example) }, shortId(cause.example)), "wide-only"],
  ];
  const more = causes.length > MAX_CAUSES && h("p.muted.small.padded", t("Only the {n} largest are shown.", { n: MAX_CAUSES }));
  return h("section.card.flush.causes", h("h2", t("Why they failed")), table(columns, causes.slice(0, MAX_CAUSES)), more);
}

/** Each filter that is set: what it says, and the filters without it. */
function described(filters) {
  const valueText = (name, value) => (name === "status" ? statusText(value) : ["since", "until", "failed_since"].includes(name) ? fullTime(timeOf(value, now())) : value);
  return Object.entries(filters).flatMap(([name, values]) =>
    [values].flat().map((value) => ({
      name,
      text: t("{filter}: {value}", { filter: FILTER_NAMES[name], value: valueText(name, value) }),
      without: { ...filters, [name]: [values].flat().filter((other) => other !== value) },
    })),
  );
}

export async function runsPage({ query, signal }) {
  let filters = filtersIn(query);
  // The cursors that led to this page. A shared address has only the last.
  let cursors = query.get("cursor") ? (history.state?.cursors ?? [query.get("cursor")]) : [];
  const [list, pager, problem] = [h(".card.flush"), h(".row.actions"), problemLine()];
  const [chips, tally, causes, outcome] = [h(".chips"), h(".row.tally"), h(".outcome"), h(".outcome", { role: "status" })];
  // This page stays in view while the next one loads, and must not write over that one's address.
  const remember = () => signal.aborted || history.replaceState({ cursors, scrollY }, "", withQuery("/runs", { ...filters, cursor: cursors.at(-1) }));

  async function loadPage() {
    const [asked, trail] = [filters, cursors];
    const { runs, next_cursor: next } = await get("/runs", { ...asked, cursor: trail.at(-1), limit: PAGE });
    if (asked !== filters || trail !== cursors) return;
    const filtered = Object.keys(filters).length > 0 || cursors.length > 0;
    const nothing = filtered
      ? [t("No runs match"), t("Try fewer filters. The search takes a whole id, key or label, not a part of one.")]
      : [t("No runs yet"), t("Runs appear here as soon as they start.")];
    update(list, [runs, filtered], () => (runs.length ? runTable(runs) : empty("list", ...nothing)));
    update(pager, [cursors, next], () => [
      cursors.length > 0 && button(t("Newer"), () => turn(trail.slice(0, -1)), { symbol: "left" }),
      next && button(t("Older"), () => turn([...trail, next]), { symbol: "right" }),
    ]);
  }

  const isAboutFailures = () => filters.status === "failed" || Boolean(filters.reason || filters.node);

  async function loadTally() {
    const asked = filters;
    const countOf = async (more) => (await get("/runs/count", { ...asked, ...more })).count;
    const [total, failures, found] = await Promise.all([
      countOf(),
      asked.status ? 0 : countOf({ status: "failed" }),
      isAboutFailures() ? get("/runs/causes", { ...asked, limit: MAX_CAUSES + 1 }) : { causes: [] },
    ]);
    if (asked !== filters) return;
    const failed = asked.status === "failed" ? total : failures;
    const seeWhy = failed > 0 && !isAboutFailures() && h("a", { href: withQuery("/runs", { ...asked, status: "failed" }) }, t("{n} failed: see why", { n: failed }));
    const actions = may("operate") && Object.keys(asked).length > 0 && [
      failed > 0 && button(t("Retry all…"), () => ask("retry"), { symbol: "repeat" }),
      total > failed && !hasEnded(asked) && button(t("Cancel all…"), () => ask("cancel"), { symbol: "ban", look: "danger" }),
    ];
    update(tally, [asked, total, failed], () => [h(".row", h("strong", t("{n} run|{n} runs", { n: total })), seeWhy), h(".row", actions)]);
    update(causes, [asked, found], () => found.causes.length > 0 && causeTable(found.causes, asked));
  }

  function ask(action) {
    form.flush();
    const chosen = h(".chips", described(filters).map(({ text }) => h("span.tag", text)));
    return askForAll(action, filters, chosen, (report) => (fill(outcome, report), refreshPage(), refreshTally()));
  }

  // The filters that are folded away must still be seen.
  function drawChips() {
    const chip = ({ text, without }) => button(text, () => go(withQuery("/runs", without)), { symbol: "cross", "aria-label": t("Remove the filter {filter}", { filter: text }) });
    fill(chips, described(filters).filter(({ name }) => !["search", "workflow", "status"].includes(name)).map(chip));
  }

  function turn(to) {
    cursors = to;
    scrollTo(0, 0);
    remember();
    refreshPage();
  }

  function onchange(name, value) {
    filters = Object.fromEntries(Object.entries({ ...filters, [name]: value }).filter(([, one]) => one.length));
    cursors = [];
    update(pager, null, () => []); // Its cursors belong to the old filters.
    remember();
    drawChips();
    refreshPage();
    refreshTally();
  }

  async function openOnlyMatch() {
    const { runs } = filters.search ? await get("/runs", { ...filters, limit: 2 }).catch(() => ({ runs: [] })) : { runs: [] };
    if (runs.length === 1 && !signal.aborted) go(runPath(runs[0].id));
  }

  // A count takes longer than a page. Only the causes are waited for, since they would push the list down.
  const [{ workflows }] = await Promise.all([get("/workflows"), loadPage(), isAboutFailures() && loadTally()]);
  const refreshPage = keepFresh(loadPage, 3, signal, reportTo(problem));
  const refreshTally = keepFresh(loadTally, 10, signal);
  if (!isAboutFailures()) refreshTally();
  const form = filterForm({ filters, workflows, now: now(), onchange, onsubmit: openOnlyMatch });
  drawChips();
  const top = history.state?.scrollY;
  if (top) addEventListener("navigated", () => scrollTo(0, top), { once: true, signal });
  const start = workflows.length === 1 ? `${workflowPath(workflows[0].name)}/start` : "/workflows";
  return h(
    ".page",
    { onclick: (event) => event.target.closest("a") && remember() },
    pageHead(t("Runs"), t("Newest first."), resultsButton(() => filters), may("start") && linkButton(t("Start a run"), start, "play", "primary")),
    form.element,
    chips,
    tally,
    outcome,
    problem,
    causes,
    list,
    pager,
  );
}
