// The card on which a person approves, edits, rejects, answers or declines.

import { may, session } from "../api.js";
import { fieldProblem } from "../forms/control.js";
import { schemaForm } from "../forms/form.js";
import { showValue } from "../forms/value.js";
import { GONE } from "../lib/cards.js";
import { fill, h, update } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { shortId } from "../lib/format.js";
import { STILL_CHECKING } from "../lib/vocabulary.js";
import { button, labelled, problemLine, toast } from "../lib/widgets.js";
import { t } from "../words/review.js";
import { evidence, heading, history, lastRoundWarning } from "./context.js";
import { sender } from "./sending.js";

const WAITING = { checking: STILL_CHECKING, finding_out: t("No reply came. Finding out whether your decision was recorded…") };

export const hasVoted = (request) => request.approved_by.includes(session.name);

/**
 * A card for `cardList`. One in which someone has typed is never taken away, and no refresh redraws its fields.
 * `linked` is for a card away from its run's page. With `closesOnVote`, it closes even if others have yet to approve.
 */
export function reviewCard(request, close, ondecided, { linked = false, closesOnVote = false } = {}) {
  const asks = request.kind === "ask";
  // An edit is of one subject, but a comment is still wanted after a colleague's edit.
  const drafts = { value: draft(`value ${request.id}`), comment: draft(`comment ${request.run_id} ${request.path}`) };
  const [head, past, subject, footer, problem] = [h(".stack.tight"), h(".stack.remarks"), h(".subject"), h(".row.decide"), problemLine()];
  const comment = h("textarea", { rows: 1, maxlength: 10_000, value: drafts.comment.read() ?? "" });
  const commentProblem = fieldProblem(comment);
  const commentField = labelled(asks ? t("If you decline, say why") : t("Comment"), comment);
  commentField.append(commentProblem.element);
  let form = asks ? schemaForm(request.schema, undefined, t("Your answer"), drafts.value.read()) : null; // The answer, or the edit.
  const inputs = h(".stack", form?.element, commentField);
  const { send, arrivedLate } = sender(request.id, (why) => ((waiting = why), refresh(request)), () => element.isConnected);
  let typed = Boolean(comment.value || drafts.value.read()), sending = false, waiting = null, receipt;

  function keepTyped() {
    typed = true;
    comment.value ? drafts.comment.write(comment.value) : drafts.comment.clear();
    form ? drafts.value.write(form.save()) : drafts.value.clear();
    if (!element.querySelector("[aria-invalid=true]") && problem.dataset.aboutFields) problem.replaceChildren();
  }

  async function decide(verb, body, done) {
    if (sending) return;
    const staysOpen = verb === "approve" && !form && !closesOnVote && request.approved_by.length + 1 < request.required;
    [sending, receipt] = [true, done];
    delete problem.dataset.aboutFields;
    try {
      if (await send(verb, body, hasVoted(request))) finish(staysOpen ? toast : close);
    } catch (error) {
      if (error.code === "already_decided" && !typed) return close(t("Too late: this was decided or changed first. Your decision was not recorded."), "cancelled");
      typed = true; // So that the card stays, and the reason can be read.
      throw error;
    } finally {
      sending = false;
      ondecided();
    }
  }

  function finish(tell) {
    [typed, comment.value] = [false, ""];
    Object.values(drafts).forEach((one) => one.clear());
    tell(receipt);
  }

  function accept() {
    commentProblem.say();
    problem.dataset.aboutFields = true;
    if (asks) return decide("answer", { value: form.read() }, t("Your answer was sent."));
    return decide("approve", { comment: comment.value, ...(form && { value: form.read() }) }, request.required > 1 ? t("Your approval was recorded.") : t("Approved."));
  }

  function refuse() {
    if (asks) return decide("decline", { comment: comment.value }, t("Declined."));
    if (comment.value.trim()) return decide("reject", { comment: comment.value }, t("Rejected."));
    commentProblem.say(t("Say why you reject it, so that it can be put right."));
    comment.focus();
  }

  function drawSubject(editing, saved) {
    if (!asks) form = editing ? schemaForm(request.schema, request.subject, t("Your version"), saved) : null;
    fill(subject, editing ? form.element : (request.subject != null || !asks) && showValue(request.subject, request.subject_schema));
    refresh(request);
  }

  function switchEditing() {
    drawSubject(!form);
    form ? drafts.value.write(form.save()) : drafts.value.clear();
    subject.querySelector("input, select, textarea")?.focus();
  }

  function refresh(latest) {
    request = latest;
    const [allowed, voted] = [may("approve") && request.can_decide, hasVoted(request)];
    inputs.hidden = !allowed;
    update(head, [request.deadline, request.approvers, request.approved_by], () => heading(request, linked));
    update(past, request.votes, () => history(request));
    update(footer, [allowed, voted, waiting, Boolean(form)], () => {
      if (waiting) return h("p", { role: "status" }, WAITING[waiting]);
      if (!allowed) return h("p.muted", t("You can read this, but someone else has to decide it."));
      const yes = asks ? t("Send the answer") : form ? t("Approve with edits") : voted ? t("You have approved") : t("Approve");
      const no = asks ? t("Decline") : t("Reject");
      return [
        button(yes, accept, { look: "primary", symbol: "check", problem, decides: `${yes} ${request.id}`, disabled: voted && !form }),
        !asks && request.editable && button(form ? t("Discard edits") : t("Edit"), switchEditing, { symbol: form ? "undo" : "pencil", key: "edit" }),
        button(no, refuse, { look: "danger", symbol: "cross", problem, decides: `${no} ${request.id}` }),
      ];
    });
  }

  function outlive() {
    if (!typed) return false;
    update(footer, "closed", () => h("p", { role: "status" }, h("strong", GONE), " ", t("Your text was not recorded.")));
    arrivedLate().then((arrived) => arrived && finish(close));
    return true;
  }

  const sources = evidence(request);
  const body = sources ? h(".side-by-side", sources, h(".stack.proposal", h("h3", t("To approve")), subject)) : subject;
  const attributes = { novalidate: true, "data-status": "waiting_human", "aria-label": `${request.path} ${shortId(request.run_id)}`, oninput: keepTyped, onsubmit: (event) => event.preventDefault() };
  const element = h("form.card.stack.review", attributes, head, past, body, inputs, request.last_round && lastRoundWarning(), problem, footer);
  drawSubject(!asks && Boolean(drafts.value.read()), drafts.value.read());
  return { element, title: `${request.path} · ${request.workflow} ${shortId(request.run_id)}`, refresh, isSending: () => sending, outlive };
}
