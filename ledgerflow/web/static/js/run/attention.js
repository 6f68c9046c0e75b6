// Why a run has stopped, and what can be done about it.

import { may, runPath } from "../api.js";
import { h, update } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { traitsOf } from "../lib/vocabulary.js";
import { button, notice } from "../lib/widgets.js";

const MAX_NOTICES = 3;

const ADVICE = {
  rejected: "Retry asks for the decision again.",
  approval_timeout: "Retry asks again, with a new deadline.",
  attempt_limit: "It used all its rounds. Retry goes on from there.",
  model_budget_exhausted: "Add budget to go on from where it stopped.",
  worker_crashed: "This node kept ending its worker's process. Have its code checked before you retry.",
  signal_timeout: "Retry to wait again, or enter the missing data by hand.",
  compensation_failed: "The rollback stopped here. Retry goes on with it.",
};

const outOfBudget = (error) => error?.code === "model_budget_exhausted";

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
  const title = `Did “${row.path}” take effect?`;
  return { id: row.shown, title, facts: row, draw: () => unknownNotice(row, title, [nodeControls(row, can, offered), more?.()]) };
}

function unknownAdvice({ reconciling, stopping, unsettled }) {
  if (reconciling) return "It is being checked automatically. You can also settle it now.";
  if (stopping) return "It was told to stop, and that waits for your answer. Look in the other system, then say what you found.";
  if (unsettled) return "An attempt may have taken effect. Retry uses the same idempotency key. Or look in the other system, then say what you found.";
  return "It will not be repeated on a guess. Look in the other system, then say what you found.";
}

function unknownNotice(row, title, actions) {
  const { finding } = row.details;
  return notice(
    "unknown",
    [title, row.attempts > 1 && [" ", h("span.tag", `attempt ${row.attempts}`)]],
    row.status === "unknown" && h("p.text", [row.error?.message, finding].filter(Boolean).join("\n")), // A failure has a notice or a list of its own.
    h("p.muted", unknownAdvice(row.details)),
    h(".row", actions),
  );
}

const waiting = (run, rows) => (run.status === "waiting" ? rows.filter((row) => row.status === "waiting" && traitsOf(row).waits) : []);

/** The nodes that get a notice with buttons. `undone` is a sub-workflow around the failure that has rolled itself back. */
function noticed(run, rows) {
  const failedAt = run.status === "failed" ? run.error?.path : undefined;
  return {
    failed: rows.find((row) => row.path === failedAt),
    undone: rows.find((row) => row.details.rollback === "done" && `${failedAt}/`.startsWith(`${row.path}/`)),
    unknown: rows.filter((row) => row.status === "unknown" || (row.status === "failed" && row.details.unsettled && !run.rollback)).slice(0, MAX_NOTICES),
    listening: waiting(run, rows).filter((row) => traitsOf(row).outputs_signal).slice(0, MAX_NOTICES),
  };
}

/** Those of `rows` whose `controls` the notices need. */
export const rowsWithButtons = (run, rows) => Object.values(noticed(run, rows)).flat().filter(Boolean);

function failureItem(run, row, undone, can, select) {
  const title = run.error?.path ? `Stopped at “${run.error.path}”` : "Stopped";
  return { id: run.shown, title, facts: [run.error, row, undone], draw: () => failureNotice(run, { row, undone, title }, can, select) };
}

function failureNotice(run, { row, undone, title }, can, select) {
  const { error } = run;
  const advice = ADVICE[run.reason] ?? "Everything that finished is kept. Retry runs only what failed.";
  const replaced = run.latest_fork && !run.rollback && !undone && row && !row.controls.includes("retry");
  const open = run.rollback !== "done" && !undone && !replaced;
  return notice(
    "failed",
    [title, " ", h("span.tag", run.reason)],
    h("p.text", error?.message),
    open && h("p.muted", advice, !may("operate") && " That takes someone with the role “operate”."),
    replaced && h("p.muted", "A fork has taken its place. ", h("a", { href: runPath(run.latest_fork) }, "Go on with that run"), "."),
    undone && h("p.muted", `“${undone.path}” was rolled back, so it cannot be retried. A fork runs it again.`),
    h(
      ".row",
      undone && nodeControls(undone, can, ["fork"]),
      open && [outOfBudget(error) ? can.addBudget(run) : can.retry(run), row && nodeControls(row, can, ["supply", "skip"])],
      error?.path && button("See the details", () => select(error.path), { look: "quiet" }),
    ),
  );
}

function signalItem(row, can) {
  const title = `Waiting for the signal ${row.path}`;
  const draw = () => notice("waiting", title, row.due_at && h("p.muted", "It times out ", when(row.due_at), "."), h(".row", nodeControls(row, can, ["signal"])));
  return { id: row.shown, title, facts: row, draw };
}

function waitNotice(row) {
  const until = row.due_at && when(row.due_at);
  if (traitsOf(row).polls) return notice("waiting", `Waiting for the remote job ${row.path}`, until && h("p.muted", "Next check: ", until, "."));
  return notice("waiting", `Pausing at ${row.path}`, until && h("p.muted", "It goes on ", until, "."));
}

/** The notices that have buttons. `rows` are those known to the page: all outside items, and some that need attention. */
export function attentionItems(run, rows, can, select) {
  const { failed, undone, unknown, listening } = noticed(run, rows);
  return [
    ...(run.status === "failed" ? [failureItem(run, failed, undone, can, select)] : []),
    ...unknown.map((row) => unknownItem(row, can, row.status === "failed" ? { offered: ["resolve"] } : {})), // The failure has the Retry.
    ...listening.map((row) => signalItem(row, can)),
  ];
}

export const setAsideNotice = ({ message }, more) => notice("failed", "Set aside after an error", h("p.text", message), more);

function lateNotice({ path }) {
  return notice("failed", `An earlier attempt at “${path}” did take effect`, h("p.muted", "Its result came after it had been given up. Check the other system for a duplicate."));
}

/** The notices that only inform. */
export function runNotices(run, rows) {
  return [
    run.reason === "no_compatible_worker" && notice("waiting", "No worker can take this run", h("p.muted", "It goes on by itself once a worker with this version of the workflow is running.")),
    run.reason === "set_aside" && setAsideNotice(run.error),
    run.rollback === "running" && notice("running", "Rolling back", h("p.muted", "Finished actions are being undone, latest first.")),
    run.rollback === "done" && notice("cancelled", "Rolled back", h("p.muted", "The actions that have a compensation were undone.", run.forked_from && " Those that this fork reused were not: roll back the original run for those.")),
    run.status === "cancelling" && notice("cancelling", "Cancelling", h("p.muted", "Waiting for the work in progress to stop, for any unknown outcome to be settled, and for clean-up.")),
    run.finished_by && notice("completed", `Finished at “${run.finished_by}”`),
    rows.filter((row) => row.details.late_results).slice(0, MAX_NOTICES).map(lateNotice),
    waiting(run, rows).filter((row) => !traitsOf(row).outputs_signal && row.path !== run.error?.path).slice(0, MAX_NOTICES).map(waitNotice),
  ];
}
