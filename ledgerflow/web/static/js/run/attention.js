// Why a run has stopped, and what can be done about it.

import { may } from "../api.js";
import { h, update } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { button, notice } from "../lib/widgets.js";

const BY_HAND = ["step", "action", "llm", "agent", "team", "job", "wait_for", "sleep"];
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

/** The controls that apply to one node as it stands. */
export function nodeControls(row, run, specs, can) {
  const { status, kind, details, repairs } = row;
  const retry = repairs.includes("retry") && (outOfBudget(row.error) ? can.addBudget(row) : can.retry(row));
  if (status === "unknown" || repairs.includes("resolve")) return [retry, can.happened(row), can.didNotHappen(row)];
  if (run.rollback === "done") return [];
  const polled = kind === "job" && status === "waiting";
  return [
    retry,
    kind === "wait_for" && status === "waiting" && can.signal(row),
    repairs.includes("supply") && [can.supply(row), can.skip(row)],
    polled && [specs[row.spec]?.options.cancellable && !details.cancel && can.requestCancel(row), can.stopWaiting(row)],
    row.ended_at && !run.rollback && status !== "skipped" && !row.name.includes(".") && can.fork(row),
  ];
}

/** A card for `cardList`, from an item `{id, title, facts, draw}`. Each new situation has a new id, and so its own card. */
export function noticeCard({ title }) {
  const element = h(".stack");
  return { element, title, refresh: ({ facts, draw }) => update(element, facts, draw) };
}

export function unknownItem(row, can, more) {
  const title = `Did “${row.path}” take effect?`;
  return { id: row.shown, title, facts: row, draw: () => unknownNotice(row, title, can, more?.()) };
}

function unknownAdvice({ reconciling, stopping, unsettled }) {
  if (reconciling) return "It is being checked automatically. You can also settle it now.";
  if (stopping) return "It was told to stop, and that waits for your answer. Look in the other system, then say what you found.";
  if (unsettled) return "An attempt may have taken effect. Retry uses the same idempotency key. Or look in the other system, then say what you found.";
  return "It will not be repeated on a guess. Look in the other system, then say what you found.";
}

function unknownNotice(row, title, can, more) {
  const { unsettled, stopping, finding } = row.details;
  const retryable = unsettled && !stopping;
  return notice(
    "unknown",
    [title, row.attempts > 1 && [" ", h("span.tag", `attempt ${row.attempts}`)]],
    row.status === "unknown" && h("p.text", [row.error?.message, finding].filter(Boolean).join("\n")), // A failure has its own notice.
    h("p.muted", unknownAdvice(row.details)),
    h(".row", retryable && row.status === "unknown" && can.retry(row), can.happened(row), can.didNotHappen(row), more),
  );
}

const failedUnsettled = (row) => row.status === "failed" && row.details.unsettled;

function failureItem(run, rows, can, select) {
  // A node that may have taken effect cannot be taken over, nor can the job that it submits.
  const blocked = rows.some((row) => failedUnsettled(row) && [row.path, row.parent].includes(run.error?.path));
  const row = !blocked && rows.find((row) => row.path === run.error?.path);
  const title = run.error?.path ? `Stopped at “${run.error.path}”` : "Stopped";
  const undone = rows.find((row) => row.details.rollback === "done" && `${run.error?.path}/`.startsWith(`${row.path}/`));
  return { id: run.shown, title, facts: [run.error, row, undone], draw: () => failureNotice(run, { row, undone, title }, can, select) };
}

/** `undone` is a sub-workflow around the failure that has rolled itself back. */
function failureNotice(run, { row, undone, title }, can, select) {
  const { error } = run;
  const byHand = row && BY_HAND.includes(row.kind) && row.status === "failed";
  const advice = ADVICE[run.reason] ?? "Everything that finished is kept. Retry runs only what failed.";
  const open = run.rollback !== "done" && !undone;
  return notice(
    "failed",
    [title, " ", h("span.tag", run.reason)],
    h("p.text", error?.message),
    open && h("p.muted", advice, !may("operate") && " That takes someone with the role “operate”."),
    undone && h("p.muted", `“${undone.path}” was rolled back, so it cannot be retried. A fork runs it again.`),
    h(
      ".row",
      undone && !run.rollback && can.fork(undone),
      open && [outOfBudget(error) ? can.addBudget(run) : can.retry(run), byHand && [can.supply(row), can.skip(row)]],
      error?.path && button("See the details", () => select(error.path), { look: "quiet" }),
    ),
  );
}

function signalItem(row, can) {
  const title = `Waiting for the signal ${row.path}`;
  const draw = () => notice("waiting", title, row.due_at && h("p.muted", "It times out ", when(row.due_at), "."), h(".row", can.signal(row)));
  return { id: row.shown, title, facts: row, draw };
}

function waitNotice(row) {
  const until = row.due_at && when(row.due_at);
  if (row.kind === "sleep") return notice("waiting", `Pausing at ${row.path}`, until && h("p.muted", "It goes on ", until, "."));
  return notice("waiting", `Waiting for the remote job ${row.path}`, until && h("p.muted", "Next check: ", until, "."));
}

const waitsOf = (run, rows, ...kinds) => (run.status === "waiting" ? rows.filter((row) => row.status === "waiting" && kinds.includes(row.kind)).slice(0, MAX_NOTICES) : []);

/** The notices that have buttons. `rows` are those known to the page: all outside items, and some that need attention. */
export function attentionItems(run, rows, can, select) {
  return [
    ...(run.status === "failed" ? [failureItem(run, rows, can, select)] : []),
    ...rows.filter((row) => row.status === "unknown" || (failedUnsettled(row) && !run.rollback)).slice(0, MAX_NOTICES).map((row) => unknownItem(row, can)),
    ...waitsOf(run, rows, "wait_for").map((row) => signalItem(row, can)),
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
    run.rollback === "done" && notice("cancelled", "Rolled back", h("p.muted", "The actions that have a compensation were undone.")),
    run.status === "cancelling" && notice("cancelling", "Cancelling", h("p.muted", "Waiting for the work in progress to stop, for any unknown outcome to be settled, and for clean-up.")),
    run.finished_by && notice("completed", `Finished at “${run.finished_by}”`),
    rows.filter((row) => row.details.late_results).slice(0, MAX_NOTICES).map(lateNotice),
    waitsOf(run, rows, "sleep", "job").filter((row) => row.path !== run.error?.path).map(waitNotice),
  ];
}
