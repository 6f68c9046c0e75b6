// Everything that waits for the person who is signed in.

import { get, may, runPath, withQuery } from "../api.js";
import { cardList } from "../lib/cards.js";
import { h, update } from "../lib/dom.js";
import { count, shortId, when } from "../lib/format.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { disclosure, empty, linkButton, notice, pageHead, problemLine } from "../lib/widgets.js";
import { hasVoted, reviewCard } from "../review/card.js";
import { noticeCard, setAsideNotice, unknownItem } from "../run/attention.js";
import { controls } from "../run/controls.js";
import { t } from "../words/review.js";
import { runTable } from "./runs.js";

const LIMIT = 50;
const FAILURES_SHOWN = 5;

export const loadInbox = () => get("/inbox", { limit: LIMIT });

export function inboxSize({ approvals, unknowns = [] }) {
  const open = approvals.filter((request) => !hasVoted(request));
  return `${open.length + unknowns.length || ""}${Math.max(open.length, unknowns.length) >= LIMIT ? "+" : ""}`;
}

export async function inboxPage({ signal }) {
  const changed = () => (refresh(), dispatchEvent(new Event("inboxchanged")));
  const card = (request, close) => reviewCard(request, close, changed, { linked: true, closesOnVote: true });
  // One list for both kinds, or a new approval would push the unknown outcomes down.
  const cards = cardList((item, close) => (item.draw ? noticeCard(item) : card(item, close)), LIMIT);
  const votedCards = cardList(card, 0);
  const voted = disclosure(t("Approved by you, waiting for others"), votedCards.element);
  const votedCount = voted.querySelector("summary").appendChild(h("span.tag"));
  voted.classList.add("voted");
  const [note, rest, problem] = [h(".slot"), h(".stack"), problemLine()];

  async function load() {
    const recentFailures = may("operate") ? get("/runs", { status: "failed", limit: FAILURES_SHOWN }) : { runs: [] };
    const [{ approvals: requests, unknowns = [], set_aside: aside = [], refused_starts: refused = [] }, { runs: failed }] = await Promise.all([loadInbox(), recentFailures]);
    const [approvals, approved] = [requests.filter((request) => !hasVoted(request)), requests.filter(hasVoted)];
    const [none, full] = [!approvals.length && !unknowns.length, approvals.length >= LIMIT];
    const crowdedOut = (item) => full && !item.draw && dueAt(item) > dueAt(approvals.at(-1));
    cards.show([...approvals, ...unknowns.map((row) => unknown(row, changed))], crowdedOut);
    votedCards.show(approved);
    votedCount.textContent = count(approved.length);
    update(note, [none, full], () => [
      none && h(".card", empty("check", t("Nothing waits for you"), t("Approvals and questions that you may decide appear here."))),
      full && h("p.muted", t("These are the {n} most urgent. More appear as you decide them.", { n: LIMIT })),
    ]);
    update(rest, [aside, refused, failed], () => [
      aside.length > 0 && [h("h3", t("Set aside")), aside.slice(0, FAILURES_SHOWN).map((row) => setAsideNotice(row, h("a", { href: runPath(row.run_id) }, t("Run {id}", { id: shortId(row.run_id) }))))],
      failed.length > 0 && [
        h(".row.spread", h("h3", t("Latest failed runs")), h("a.small", { href: "/runs?status=failed" }, t("All failed runs"))),
        h(".card.flush.compact", runTable(failed)),
      ],
      refused.length > 0 && [h("h3", t("Refused starts")), refused.map(refusal)],
    ]);
  }

  const refresh = keepFresh(load, 5, signal, reportTo(problem));
  await load();
  return h(".page.reviews", pageHead(t("Inbox"), t("Nearest deadline first."), cards.clearButton), problem, cards.element, note, voted, rest);
}

const dueAt = ({ deadline }) => (deadline ? Date.parse(deadline) : Infinity);

function unknown(row, changed) {
  const link = () => linkButton(`${row.workflow} ${shortId(row.run_id)}`, withQuery(runPath(row.run_id), { node: row.path }), "flow", "quiet");
  return unknownItem(row, controls(row.run_id, changed), { more: link });
}

function refusal({ at, workflow, key, message }) {
  return notice("cancelled", t("A start of {workflow} was refused", { workflow }), h("p.text", message), h("p.muted.small", when(at), key && [" · ", t("key {key}", { key })]));
}
