// What holds runs back: a pause, or a shared budget. The run page and the workflow page both show these.

import { get, may, post, runPath, session, workflowPath } from "../api.js";
import { h, update } from "../lib/dom.js";
import { fullTime } from "../lib/format.js";
import { keepFresh } from "../lib/refresh.js";
import { hasEnded } from "../lib/vocabulary.js";
import { button, dialog, linkButton, notice, toast } from "../lib/widgets.js";
import { t } from "../words/spend.js";

async function send(path, done, onchange) {
  try {
    await post(path);
    toast(done);
  } finally {
    onchange();
  }
}

/** For a run that can be paused. */
export function pauseButton(run, onchange) {
  if (!may("operate") || run.paused || hasEnded(run) || (run.cancelled_by && !run.rollback)) return null;
  return button(t("Pause"), () => send(`${runPath(run.id)}/pause`, t("Paused. What is running will finish."), onchange), { symbol: "pause" });
}

/** A workflow's Pause button, and the notice that takes its place while it is paused. Both keep themselves current. */
export async function workflowPause(workflow, signal) {
  const parts = { button: h(".slot"), notice: h(".slot") };
  async function load() {
    const { paused } = await get("/pauses");
    const pause = Object.hasOwn(paused, workflow) && paused[workflow];
    update(parts.button, pause, () => !pause && pauseWorkflowButton(workflow, refresh));
    update(parts.notice, pause, () => pause && workflowPauseNotice(workflow, pause, refresh));
  }
  const refresh = keepFresh(load, 10, signal);
  await load();
  return parts;
}

/** A function that gives a workflow's tag, if it is paused. */
export async function pausedTags() {
  const { paused } = await get("/pauses");
  return (workflow) => Object.hasOwn(paused, workflow) && pausedTag(paused[workflow]);
}

export const pausedTag = (pause) => pause && h("span.tag.warn", t("Paused by {name}", { name: pause.by }));

/** In a few words, for a list of runs. */
export const holdText = ({ paused, reason, error }) =>
  paused ? t("Paused by {name}", { name: paused.by }) : reason === "over_budget" && t("Waiting for the budget {name}", { name: error.budget });

const mayPauseWorkflows = () => may("operate") && !session.tenants;

function pauseWorkflowButton(workflow, onchange) {
  const question = {
    title: t("Pause {workflow}?", { workflow }),
    text: t("What is running finishes, and nothing new begins. New runs, signals and decisions are kept until you resume."),
    confirm: t("Pause the workflow"),
    submit: () => send(`${workflowPath(workflow)}/pause`, t("Paused. What is running will finish."), onchange),
  };
  return mayPauseWorkflows() && button(t("Pause"), () => dialog(question), { symbol: "pause" });
}

function workflowPauseNotice(workflow, pause, onchange) {
  const question = {
    title: t("Resume {workflow}?", { workflow }),
    text: t("All of its runs go on, except those that were paused by themselves."),
    confirm: t("Resume the workflow"),
    submit: () => send(`${workflowPath(workflow)}/resume`, t("Resumed."), onchange),
  };
  const title = t("{name} paused the workflow {workflow}", { name: pause.by, workflow });
  return pauseNotice(title, pause, mayPauseWorkflows() && button(t("Resume the workflow…"), () => dialog(question), { symbol: "play" }));
}

function pauseNotice(title, pause, resume) {
  const text = t("Since {time}, nothing new begins. Signals and decisions are still taken.", { time: fullTime(pause.at) });
  return notice("waiting", title, h("p", text), h(".row", resume));
}

/** Why a live run is held back, if it is, and how to let it go on. */
export function holdNotices(run, onchange) {
  const { paused, error } = run;
  const resume = () => send(`${runPath(run.id)}/resume`, t("Resumed."), onchange);
  return [
    paused?.scope === "workflow" && workflowPauseNotice(run.workflow, paused, onchange),
    paused?.scope === "run" && pauseNotice(t("{name} paused this run", { name: paused.by }), paused, may("operate") && button(t("Resume"), resume, { look: "primary", symbol: "play" })),
    error?.code === "over_budget" && budgetNotice(run),
  ].filter(Boolean);
}

function budgetNotice({ error, nodes }) {
  const until = nodes?.find((node) => node.path === error.path)?.due_at;
  return notice(
    "waiting",
    t("Waiting for the budget {name}", { name: error.budget }),
    h("p", t("It has too little left for the next request of {node}.", { node: error.path })),
    until && h("p", t("The run asks again at {time}, or as soon as more is added.", { time: fullTime(until) })),
    may("view") && !session.tenants && !session.workflows && h(".row", linkButton(t("See the budget"), `/spend?budget=${encodeURIComponent(error.budget)}`, "coins")),
  );
}
