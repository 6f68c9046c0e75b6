// Why a run has stopped, and what can be done about it. Each situation with buttons is a card.

import { may, runPath } from "../api.js";
import { h, update } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { traitsOf } from "../lib/vocabulary.js";
import { button, notice } from "../lib/widgets.js";
import { t } from "../words/run.js";

export const MAX_NOTICES = 3;
export const MAX_GROUP_CARDS = 5;

const ADVICE = {
  rejected: t("Retry asks for the decision again."),
  approval_timeout: t("Retry asks again, with a new deadline."),
  attempt_limit: t("It used all its rounds. Retry goes on from there."),
  model_budget_exhausted: t("Add budget to go on from where it stopped."),
  worker_crashed: t("This node kept ending its worker's process. Have its code checked before you retry."),
  signal_timeout: t("Retry to wait again, or enter the missing data by hand."),
  compensation_failed: t("The rollback stopped here. Retry goes on with it."),
  job_abandoned: t("Retry checks on the same job again. It does not submit another."),
};
ADVICE.job_deadline = ADVICE.job_abandoned;

const outOfBudget = (error) => error?.code === "model_budget_exhausted";

/** However long it is, it leaves the buttons below it on the screen. */
export const errorText = (text) => text && h("p.text.error-text", { tabindex: 0, "data-key": "error" }, text);

/** A button for each control that the engine offers for a node, or for those among `only`. */
export function nodeControls(row, can, only) {
  const buttons = {
    retry: () => (outOfBudget(row.error) ? can.addBudget(row) : can.retry(row)),
    resolve: () => [can.happened(row), can.didNotHappen(row)],
    signal: () => traitsOf(row).outputs_signal && can.signal(row), // Any other signal only hurries a poll.
    supply: () => can.supply(row),
    skip: () => can.skip(row),
    request_cancel: () => can.requestCancel(row),
    stop_waiting: () => can.stopWaiting(row),
    fork: () => can.fork(row),
  };
  return (only ?? Object.keys(buttons)).map((name) => row.controls.includes(name) && buttons[name]());
}

/** A card for `cardList`, from an item `{id, title, facts, draw}`. Each new situation has a new id, and so its own card. */
export function noticeCard({ title }) {
  const element = h(".stack");
  return { element, title, refresh: ({ facts, draw }) => update(element, facts, draw) };
}

/** `more` draws what follows the buttons. `offered` are the controls to show, where they apply. */
export function unknownItem(row, can, { more, offered = ["retry", "resolve"] } = {}) {
  const title = t("Did “{path}” take effect?", row);
  return { id: row.shown, title, facts: row, draw: () => unknownNotice(row, title, [nodeControls(row, can, offered), more?.()]) };
}

function unknownAdvice({ reconciling, stopping, unsettled }) {
  if (reconciling) return t("It is being checked automatically. You can also settle it now.");
  if (stopping) return t("It was told to stop, and that waits for your answer. Look in the other system, then say what you found.");
  if (unsettled) return t("An attempt may have taken effect. Retry uses the same idempotency key. Or look in the other system, then say what you found.");
  return t("It will not be repeated on a guess. Look in the other system, then say what you found.");
}

function unknownNotice(row, title, actions) {
  const { finding } = row.details;
  return notice(
    "unknown",
    [title, row.attempts > 1 && [" ", h("span.tag", t("attempt {n}", { n: row.attempts }))]],
    row.status === "unknown" && errorText([row.error?.message, finding].filter(Boolean).join("\n")), // A failure has a notice or a list of its own.
    h("p.muted", unknownAdvice(row.details)),
    h(".row", actions),
  );
}

export const waiting = (run, rows) => (run.status === "waiting" ? rows.filter((row) => row.status === "waiting" && traitsOf(row).waits && !row.details.paused) : []);

/** The nodes that get a notice with buttons. `undone` is a sub-workflow around the failure that has rolled itself back. */
function noticed(run, rows) {
  const failedAt = run.status === "failed" ? run.error?.path : undefined;
  return {
    failed: rows.find((row) => row.path === failedAt),
    undone: rows.find((row) => row.details.rollback === "done" && `${failedAt}/`.startsWith(`${row.path}/`)),
    unknown: rows.filter((row) => row.status === "unknown" || (row.status === "failed" && row.details.unsettled && !run.rollback)).slice(0, MAX_NOTICES),
    listening: waiting(run, rows).filter((row) => traitsOf(row).outputs_signal).slice(0, MAX_NOTICES),
    unconfirmed: rows.filter((row) => row.status === "waiting" && row.details.cancel).slice(0, MAX_NOTICES),
  };
}

/** Those of `rows` whose `controls` the notices need. */
export const rowsWithButtons = (run, rows) => Object.values(noticed(run, rows)).flat().filter(Boolean);

function failureItem(run, facts, can, select) {
  const title = run.error?.path ? t("Stopped at “{path}”", run.error) : t("Stopped");
  return { id: run.shown, title, facts: [run.error, facts], draw: () => failureNotice(run, { ...facts, title }, can, select) };
}

function failureNotice(run, { row, undone, title, failedItems }, can, select) {
  const { error } = run;
  const advice = ADVICE[run.reason] ?? t("Everything that finished is kept. Retry runs only what failed.");
  const replaced = run.latest_fork && !run.rollback && !undone && row && !row.controls.includes("retry");
  const open = run.rollback !== "done" && !undone && !replaced;
  return notice(
    "failed",
    [title, " ", h("span.tag", run.reason)],
    errorText(error?.message),
    open && h("p.muted", advice),
    open && failedItems > 1 && h("p.muted", t("{n} items have failed. Retry here runs them all; each cause also has a card of its own.", { n: failedItems })),
    open && !may("operate") && h("p.muted", t("That takes someone with the role “operate”.")),
    replaced && h("p.muted", t("A fork has taken its place. {link}.", { link: h("a", { href: runPath(run.latest_fork) }, t("Go on with that run")) })),
    undone && h("p.muted", t("“{path}” was rolled back, so it cannot be retried. A fork runs it again.", undone)),
    h(
      ".row",
      undone && nodeControls(undone, can, ["fork"]),
      open && [outOfBudget(error) ? can.addBudget(run) : can.retry(run), row && nodeControls(row, can, ["supply", "skip"])],
      error?.path && button(t("See the details"), () => select(error.path), { look: "quiet" }),
    ),
  );
}

/** The failed items of a fan-out that have one cause. */
export function groupItem(group, can, select) {
  const { path, cause, count, example, retryable } = group;
  const title = t("{n} item of “{path}” failed at “{node}”|{n} items of “{path}” failed at “{node}”", { n: count, path, node: example.node });
  const draw = () =>
    notice(
      "failed",
      [title, " ", h("span.tag", example.type ?? example.code)],
      errorText(example.message),
      !retryable && h("p.muted", t("The run has moved on from them, so they cannot be retried here.")),
      h(".row", retryable && (outOfBudget(example) ? can.addBudget(group) : can.retryGroup(group)), button(t("See the first"), () => select(example.path), { look: "quiet" })),
    );
  return { id: `${path} ${cause}`, title, facts: group, draw };
}

function signalItem(row, can) {
  const title = t("Waiting for the signal {path}", row);
  const draw = () => notice("waiting", title, row.due_at && h("p.muted", t("It times out {when}.", { when: when(row.due_at) })), h(".row", nodeControls(row, can, ["signal"])));
  return { id: row.shown, title, facts: row, draw };
}

function unconfirmedItem(row, can) {
  const title = t("The other system has not confirmed that “{path}” is cancelled", row);
  const advice = t("The job may still be running. It is checked until that system says how it ended.");
  return { id: row.shown, title, facts: row.controls, draw: () => notice("cancelling", title, h("p.muted", advice), h(".row", nodeControls(row, can, ["stop_waiting"]))) };
}

/** The groups that get a card. One that is only the run's own failure would say it twice. */
function groupsWithCards({ run, failures }) {
  const isTheFailure = failures.length === 1 && failures[0].count === 1 && failures[0].example.path === run.error?.path;
  return isTheFailure ? [] : failures.slice(0, MAX_GROUP_CARDS);
}

/** The notices that have buttons, for a RunView. */
export function attentionItems(view, can) {
  const { run, stopped, failures } = view;
  const select = (path) => view.select(path);
  const { failed, undone, unknown, listening, unconfirmed } = noticed(run, stopped);
  const failedItems = failures.reduce((sum, group) => sum + (group.retryable ? group.count : 0), 0);
  return [
    ...(run.status === "failed" ? [failureItem(run, { row: failed, undone, failedItems }, can, select)] : []),
    ...unknown.map((row) => ({
      ...unknownItem(row, can, row.status === "failed" ? { offered: ["resolve"] } : {}), // The failure has the Retry.
      id: `${row.path} ${row.attempts}`, // A cancel changes its `shown`, but leaves the same question open.
    })),
    ...groupsWithCards(view).map((group) => groupItem(group, can, select)),
    ...listening.map((row) => signalItem(row, can)),
    ...unconfirmed.map((row) => unconfirmedItem(row, can)),
  ];
}

export const setAsideNotice = ({ message }, more) => notice("failed", t("Set aside after an error"), errorText(message), more);
