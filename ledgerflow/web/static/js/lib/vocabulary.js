// The word and the icon for each status and each kind of node.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { icon } from "./icons.js";

const STATUSES = {
  idle: ["Not started", "ring"],
  unreached: ["Not reached", "ring"],
  pending: ["Queued", "ring"],
  running: ["Running", "running"],
  waiting: ["Waiting", "clock"],
  waiting_human: ["Needs a person", "person"],
  unknown: ["Outcome unknown", "question"],
  succeeded: ["Done", "check"],
  completed: ["Completed", "check"],
  rejected: ["Rejected", "undo"],
  timed_out: ["Timed out", "clock"],
  failed: ["Failed", "alert"],
  left: ["Ended early", "flag"],
  skipped: ["Skipped", "skip"],
  cancelling: ["Cancelling", "ban"],
  cancelled: ["Cancelled", "ban"],
};

// Only words and icons. A kind that is missing here is shown by its name, and works as its traits say.
const KINDS = {
  step: ["Step", "code", "Reads or computes. It is safe to run again."],
  action: ["Action", "bolt", "Changes something outside."],
  llm: ["Model call", "spark", "Asks a language model."],
  agent: ["Agent", "robot", "A language model that can use tools."],
  team: ["Team", "people", "Agents that hand the work to each other."],
  approval: ["Approval", "person", "A person approves, edits or rejects."],
  ask: ["Question", "question", "A person gives an answer."],
  job: ["Remote job", "cloud", "Submits a job elsewhere and checks on it until it ends."],
  wait_for: ["Signal", "bell", "Waits for a signal from outside."],
  sleep: ["Delay", "clock", "Waits for a time."],
  parallel: ["Side by side", "columns", "Runs its branches at the same time."],
  each: ["For each", "layers", "Runs its steps once for every item of a list."],
  route: ["Choice", "diamond", "Takes one of its branches."],
  first: ["First of", "diamond", "Takes the branch whose wait ends first."],
  loop: ["Loop", "repeat", "Repeats its steps until a condition holds."],
  guard: ["Guard", "shield", "Has a plan for when its steps fail."],
  finish: ["Finish", "flag", "Ends the workflow early."],
  workflow: ["Sub-workflow", "flow", "Runs another workflow as one step."],
  rollback: ["Rollback", "undo", "Undoes the run's actions, latest first."],
};

export const RUN_STATUSES = ["waiting_human", "running", "waiting", "pending", "failed", "completed", "cancelling", "cancelled"];
export const hasEnded = (run) => ["completed", "failed", "cancelled"].includes(run.status);
export const statusText = (status) => STATUSES[status]?.[0] ?? sentence(status);
export const statusIcon = (status) => icon(STATUSES[status]?.[1] ?? "ring");
export const badge = (status, more) => h("span.badge", { "data-status": status }, statusIcon(status), statusText(status), more);
export const kindText = (kind) => KINDS[kind]?.[0] ?? sentence(kind);
export const kindIcon = (kind) => icon(KINDS[kind]?.[1] ?? "code");
export const kindPurpose = (kind) => KINDS[kind]?.[2] ?? "";
export const calledText = (kind) => (kind === "team" ? { list: "Agents", rows: "Agents, in turn" } : { list: "Tools", rows: "Tool calls" });
export const caseText = (label) => (label === "*" ? "otherwise" : label);

const traits = new Map();

/** Take the engine's facts about each kind from a workflow's document. */
export function learnKinds({ kinds }) {
  for (const [kind, facts] of Object.entries(kinds)) traits.set(kind, facts);
}

/** Of a node or a spec, as in `traitsOf(row).calls_model`. */
export const traitsOf = ({ kind }) => traits.get(kind) ?? {};

/** The engine counts a handled rejection as the approval's success, which a reader would take for a yes. */
export function shownStatus(row) {
  return row.status === "succeeded" && ["rejected", "timed_out"].includes(row.details.decision) ? row.details.decision : row.status;
}

export const STILL_CHECKING = "Not accepted yet: the value is still being checked, and may be refused.";

/** What to say after handing in a value. `reply` tells whether a worker has yet to run its validators. */
export const ifAccepted = (reply, done) => (reply?.acceptance === "checking" ? STILL_CHECKING : done);
