// The parts of a request's card that are only read: its heading, its evidence, and what people have said and changed.

import { may, runPath } from "../api.js";
import { showChanges } from "../forms/changes.js";
import { showValue } from "../forms/value.js";
import { h } from "../lib/dom.js";
import { secondsBetween, sentence, shortId, when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { t } from "../words/review.js";
import { requestPath } from "./sending.js";

const SOON_SECONDS = 4 * 3600;

/** An agent's request to use a tool has a name such as "helper.refund-2.approval". */
export function title({ node }) {
  const [, agent, tool] = /([^.]+?)(?:-\d+)?\.([^.]+)-\d+\.approval$/.exec(node) ?? [];
  return tool ? t("May “{agent}” use “{tool}”?", { agent, tool }) : sentence(node);
}

export function runName({ workflow, run_id: id }) {
  const name = `${workflow} ${shortId(id)}`;
  return may("view") ? h("a", { href: runPath(id) }, name) : h("span", name);
}

/** `linked` is for a card away from its run's page. */
export function heading(request, linked) {
  const { node, path, description, deadline, approvers, required, approved_by: votes } = request;
  const soon = deadline && -secondsBetween(deadline) < SOON_SECONDS;
  const [, place, round] = /^(.*?)(?:@(\d+))?$/s.exec(path);
  const tally = { n: votes.length, required, names: h("b", votes.join(", ")) };
  const opened = { when: when(request.opened_at) };
  const facts = [
    linked && runName(request),
    h("span", request.kind === "ask" ? t("Asked {when}", opened) : t("Opened {when}", opened)),
    place !== node && h("span", place),
    round && h("span", request.round > 1 && request.max_rounds ? t("round {n} of {most}", { n: request.round, most: request.max_rounds }) : t("round {n}", { n: Number(round) })),
    approvers && h("span", t("For {names}", { names: h("b", approvers.map((name) => name.replace(/^group:/, "")).join(", ")) })),
    required > 1 && h("span", votes.length ? t("{n} of {required} approvals: {names}", tally) : t("Needs {required} approvals", tally)),
  ];
  const due = deadline ? [icon(soon ? "alert" : "clock"), " ", t("Due {when}", { when: when(deadline) })] : t("No deadline");
  return [
    h(".row.spread", h("h2", h("a", { href: requestPath(request.id) }, title(request))), h("span.deadline", { class: soon && "soon" }, due)),
    h(".facts", facts),
    description && h("p.text", description),
  ];
}

/** Null if the request has none. */
export function evidence({ evidence: values, evidence_schema: schema }) {
  const source = ([path, value]) => {
    const name = path.split(".").map(sentence).join(" › ");
    return h("details.source", { open: true }, h("summary", name), showValue(value, schema.properties?.[path] ?? {}, schema));
  };
  return Object.keys(values).length ? h(".evidence.stack", h("h3", t("Evidence")), Object.entries(values).map(source)) : null;
}

/** The last round, then this round's edits and votes. */
export function history({ previous, edits, votes, subject_schema: schema }) {
  return [
    previous &&
      remark("undo", ending(previous), previous, [
        h("p.muted.small", previous.changes.length ? t("What has changed since:") : t("Nothing has changed since.")),
        previous.changes.length > 0 && showChanges(previous.changes, schema),
      ]),
    edits.map((edit) => remark("pencil", t("{name} edited it", { name: edit.by }), edit, showChanges(edit.changes, schema))),
    votes.map((vote) => remark("check", t("{name} approved it", { name: vote.by }), vote)),
  ];
}

function ending({ decision, by: name }) {
  if (decision === "timed_out") return t("Nobody decided the last round in time");
  if (decision === "rejected") return t("{name} sent it back", { name });
  return name ? t("{name} approved the last round", { name }) : t("The last round needed no approval");
}

export function remark(symbol, what, { at, comment }, more) {
  const said = comment && h("blockquote.text.long", { tabindex: 0 }, comment);
  return h(".remark", icon(symbol), h(".stack.tight", h("p", h("strong", what), at && h("span.muted.small", " ", when(at))), said, more));
}

export const lastRoundWarning = () => h("p.last-round", icon("alert"), t("This is the last round. If you reject it, it fails and does not come back."));
