// Cards on which a person approves, edits, rejects or answers.

import { get, may, post, runPath, session } from "../api.js";
import { schemaForm } from "../forms/form.js";
import { showValue } from "../forms/value.js";
import { GONE } from "../lib/cards.js";
import { fill, h, update } from "../lib/dom.js";
import { secondsBetween, sentence, shortId, when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { STILL_CHECKING } from "../lib/vocabulary.js";
import { button, labelled, problemLine, toast } from "../lib/widgets.js";

const SOON_SECONDS = 4 * 3600;
const VERDICT_POLL_MS = 1000;

/** A card for `cardList`. One in which someone has typed is never taken away. */
export function reviewCard(approval, close, ondecided, { linked = false } = {}) {
  const asks = approval.kind === "ask";
  const [head, subject, footer, problem] = [h(".stack.tight"), h(".subject"), h(".row.decide"), problemLine()];
  const comment = h("textarea", { rows: 1, maxlength: 10_000 });
  const commentField = !asks && labelled("Comment", comment);
  const answer = asks && schemaForm(approval.schema, undefined, "Your answer");
  const inputs = h(".stack", answer.element, commentField);
  let edit = null, typed = false, sending = false, checking = false;

  async function decide(verb, body, done) {
    const needsOthers = verb === "approve" && approval.approved_by.length + 1 < approval.required;
    sending = true;
    try {
      const reply = await post(`/approvals/${encodeURIComponent(approval.id)}/${verb}`, body);
      if (reply.acceptance === "checking" && !(await awaitVerdict(reply.last_event))) return;
      typed = false;
      comment.value = "";
      needsOthers ? toast(done) : close(done);
    } catch (error) {
      if (error.code !== "already_decided") {
        typed = true; // So that the card stays, and the reason can be read.
        throw error;
      }
      if (!typed) close("Too late: this was decided or changed first. Your decision was not recorded.", "cancelled");
    } finally {
      sending = false;
      ondecided();
    }
  }

  /** Resolves to true once a worker has accepted the value, or to false if the page was left. Throws its refusal. */
  async function awaitVerdict(lastEvent) {
    checking = true;
    refresh(approval);
    try {
      while (element.isConnected) {
        const verdict = await verdictOn(approval, lastEvent);
        if (verdict?.data.error) throw new Error(verdict.data.error.message);
        if (verdict) return true;
        await new Promise((resume) => setTimeout(resume, VERDICT_POLL_MS));
      }
      return false;
    } finally {
      checking = false;
      refresh(approval);
    }
  }

  function accept() {
    if (!element.reportValidity()) return;
    if (asks) return decide("answer", { value: answer.read() }, "Your answer was sent.");
    return decide("approve", { comment: comment.value, ...(edit && { value: edit.read() }) }, approval.required > 1 ? "Your approval was recorded." : "Approved.");
  }

  function reject() {
    if (comment.value.trim()) return decide("reject", { comment: comment.value }, "Rejected.");
    comment.focus();
    throw new Error("Say in the comment why you reject it, so that it can be put right.");
  }

  function setEditing(on) {
    edit = on ? schemaForm(approval.schema, approval.subject, "Your version") : null;
    const shown = approval.subject != null || !asks;
    fill(subject, edit ? edit.element : shown && showValue(approval.subject, asks ? {} : approval.schema));
    refresh(approval);
    if (on) subject.querySelector("input, select, textarea")?.focus();
  }

  function refresh(latest) {
    approval = latest;
    const allowed = may("approve") && approval.can_decide;
    const voted = approval.approved_by.includes(session.name);
    inputs.hidden = !allowed;
    update(head, [approval.deadline, approval.approvers, approval.approved_by], () => heading(approval, { asks, linked }));
    update(footer, [allowed, voted, checking, Boolean(edit)], () => {
      if (checking) return h("p", { role: "status" }, STILL_CHECKING);
      if (!allowed) return h("p.muted", "You can read this, but someone else has to decide it.");
      const verb = asks ? "Send the answer" : edit ? "Approve with edits" : voted ? "You have approved" : "Approve";
      return [
        button(verb, accept, { look: "primary", symbol: "check", problem, decides: `${verb} ${approval.id}`, disabled: voted && !edit }),
        !asks && approval.editable && button(edit ? "Discard edits" : "Edit", () => setEditing(!edit), { symbol: edit ? "undo" : "pencil", key: "edit" }),
        !asks && button("Reject", reject, { look: "danger", symbol: "cross", problem, decides: `Reject ${approval.id}` }),
      ];
    });
  }

  function outlive() {
    if (typed) update(footer, "closed", () => h("p", { role: "status" }, h("strong", GONE), " Your text was not recorded."));
    return typed;
  }

  const events = { oninput: () => (typed = true), onsubmit: (event) => event.preventDefault() };
  const element = h("form.card.stack.review", { "data-status": "waiting_human", "aria-label": approval.path, ...events }, head, subject, inputs, problem, footer);
  setEditing(false);
  return { element, title: `${approval.path} · ${approval.workflow} ${shortId(approval.run_id)}`, refresh, isSending: () => sending, outlive };
}

/** The event that accepted or refused the value which this person had handed in by `lastEvent`, if there is one yet. */
async function verdictOn({ run_id: runId, path }, lastEvent) {
  const { events } = await get(`${runPath(runId)}/node`, { path }).catch((error) => {
    if (error.status === 0 || error.status >= 500) return { events: [] }; // An outage says nothing about the value.
    throw error;
  });
  const offered = events.findLast(({ seq, type, data }) => seq <= lastEvent && type === "approval.offered" && data.by === session.name);
  return offered && events.find(({ data }) => data.offer === offered.seq);
}

/** An agent's request to use a tool has a name such as "helper.refund-2.approval". */
function title(node) {
  const [, agent, tool] = /([^.]+?)(?:-\d+)?\.([^.]+)-\d+\.approval$/.exec(node) ?? [];
  return tool ? `May “${agent}” use “${tool}”?` : sentence(node);
}

function heading({ node, path, description, deadline, approvers, required, approved_by: votes, ...approval }, { asks, linked }) {
  const soon = deadline && -secondsBetween(deadline) < SOON_SECONDS;
  const facts = [
    linked && h("a", { href: runPath(approval.run_id) }, `${approval.workflow} ${shortId(approval.run_id)}`),
    h("span", asks ? "Asked " : "Waiting for approval, opened ", when(approval.opened_at)),
    path !== node && h("span", path.replace(/@(\d+)$/, ", round $1")),
    approvers && h("span", "For ", h("b", approvers.join(", "))),
    required > 1 && h("span", `${votes.length} of ${required} approvals`, votes.length > 0 && [": ", h("b", votes.join(", "))]),
  ];
  return [
    h(".row.spread", h("h2", title(node)), h("span.deadline", { class: soon && "soon" }, deadline ? [icon(soon ? "alert" : "clock"), " Due ", when(deadline)] : "No deadline")),
    h(".facts", facts),
    description && h("p.text", description),
  ];
}
