// One approval or question on a page of its own, to which a notification links. It needs no access to the run.

import { get } from "../api.js";
import { cardList } from "../lib/cards.js";
import { h, update } from "../lib/dom.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { linkButton, pageHead, problemLine } from "../lib/widgets.js";
import { reviewCard } from "../review/card.js";
import { remark, runName, title } from "../review/context.js";
import { requestPath } from "../review/sending.js";
import { t } from "../words/review.js";

const MAX_RECEIPTS = 3;
const ENDINGS = {
  checking: t("A value that someone has handed in is being checked."),
  replaced: t("This request was replaced by a later one."),
  approved: t("This request has been approved."),
  rejected: t("This request has been turned down."),
  timed_out: t("Nobody decided this request in time."),
  answered: t("This question has been answered."),
  withdrawn: t("This request has been withdrawn."),
};

export async function requestPage({ params: [linkedId], signal }) {
  const changed = () => (refresh(), dispatchEvent(new Event("inboxchanged")));
  const cards = cardList((request, close) => reviewCard(request, close, changed, { linked: true }), MAX_RECEIPTS);
  const [ending, problem] = [h(".slot"), problemLine()];
  let id = linkedId;

  /** An edit makes a new subject, so how the request ended is told of the last one. */
  async function outcomeOf(subjectId) {
    const outcome = await get(`${requestPath(subjectId)}/outcome`);
    const edit = !outcome.open_id && outcome.responses.find(({ kind }) => kind === "edited");
    if (!edit) return outcome;
    const last = await outcomeOf(`${outcome.run_id}.${edit.seq}`);
    return { ...last, responses: [...outcome.responses, ...last.responses] };
  }

  /** Follows the request to its edited subject or its next round. */
  async function find() {
    const request = await get(requestPath(id)).catch((error) => (error.code === "already_decided" ? null : Promise.reject(error)));
    if (request) return { request };
    const outcome = await outcomeOf(id);
    if (!outcome.open_id) return { outcome };
    id = outcome.open_id;
    return find();
  }

  async function load() {
    const { request, outcome } = await find();
    cards.show(request ? [request] : [], () => outcome?.status === "checking");
    update(ending, outcome ?? null, () => outcome && closedCard(outcome));
    return request ?? outcome;
  }

  const refresh = keepFresh(load, 5, signal, reportTo(problem));
  const { kind } = await load();
  const head = pageHead(kind === "ask" ? t("Question") : t("Approval"), null, cards.clearButton, linkButton(t("Go to the inbox"), "/inbox", "inbox"));
  return h(".page.reviews", head, problem, cards.element, ending);
}

function closedCard(outcome) {
  const said = ({ kind, by: name, at, text: comment }) => {
    const [symbol, what] = {
      approved: ["check", t("{name} approved it", { name })],
      edited: ["pencil", t("{name} edited it", { name })],
      rejected: ["cross", outcome.kind === "ask" ? t("{name} declined it", { name }) : t("{name} rejected it", { name })],
      answered: ["check", t("{name} answered it", { name })],
    }[kind] ?? [];
    return what && remark(symbol, what, { at, comment });
  };
  return h(".card.stack.ending", h("h2", title(outcome)), h(".facts", runName(outcome)), h("p", ENDINGS[outcome.status]), outcome.responses.map(said));
}
