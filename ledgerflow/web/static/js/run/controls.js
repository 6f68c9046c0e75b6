// What an operator can do to a run. Each function gives a button; those that cannot be undone ask first.
// Each takes the document of the node or run that the button is drawn from, and sends that document's `shown`, so
// a refresh behind an open dialog cannot change what it decides.

import { get, may, newKey, post, runPath } from "../api.js";
import { schemaForm } from "../forms/form.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { ifAccepted, hasEnded } from "../lib/vocabulary.js";
import { button, dialog, labelled, notice, toast } from "../lib/widgets.js";
import { go } from "../router.js";

const MAX_NAMED = 100;

export function controls(runId, onchange) {
  async function send(verb, { shown }, body, done) {
    try {
      const state = await post(`${runPath(runId)}/${verb}`, { ...body, shown });
      toast(ifAccepted(state, done));
      return state;
    } finally {
      onchange();
    }
  }
  const sendAt = (verb, row, body, done) => send(verb, row, { path: row.path, ...body }, done);
  const bound = (text, { shown }, act, options) => button(text, act, { decides: `${text} ${shown}`, ...options });
  const offer = (...args) => may("operate") && bound(...args);
  const confirmed = (text, seen, options, question) => offer(text, seen, () => dialog({ danger: true, ...question }), options);

  /** A dialog with a form for the node's output. */
  async function askOutput(row, label, { submit, ...question }) {
    const form = schemaForm((await get(`${runPath(runId)}/node`, { path: row.path })).output_schema, undefined, label);
    dialog({ ...question, body: form.element, submit: () => submit(form.read()) });
  }

  async function askFork(row) {
    const { nodes } = await get(`${runPath(runId)}/repeated-by-fork`, { path: row.path });
    const [named, key] = [nodes.map((node) => node.path), newKey()];
    dialog({
      danger: true,
      title: `Fork from ${row.path}?`,
      text: "A new run keeps the results before this node, and does this node and all later ones again.",
      details: repeatedActions(named),
      confirm: "Start the fork",
      submit: async () => go(runPath((await sendAt("fork", row, { key, may_repeat: named }, "This is the new run.")).id)),
    });
  }

  function askCancel(run, refusal) {
    const cancel = async () => {
      try {
        await send("cancel", run, {}, "Cancelling.");
      } catch (error) {
        // A busy run may change faster than anyone can confirm, and must still be stoppable.
        if (error.code !== "already_decided" || hasEnded(await get(runPath(runId), { limit: 0 }))) throw error;
        askCancel({}, error.message);
      }
    };
    dialog({
      danger: true,
      title: "Cancel this run?",
      text: "Nothing more starts, except clean-up. What has been done stays done, and the run cannot be resumed.",
      details: refusal && h("p.problem", { role: "alert" }, refusal),
      confirm: run.shown ? "Cancel the run" : "Cancel it whatever its state",
      submit: cancel,
    });
  }

  return {
    retry: (seen) => offer("Retry", seen, () => sendAt("retry", seen, {}, "Trying again."), { look: "primary", symbol: "repeat" }),

    addBudget: (seen) => offer("Add budget", seen, () => budgetDialog((amounts) => sendAt("retry", seen, { add_budget: amounts }, "Budget added.")), { look: "primary", symbol: "plus" }),

    skip: (row) =>
      confirmed("Skip", row, { symbol: "skip" }, {
        title: `Skip ${row.path}?`,
        text: "The run goes on without this node's output. A later node that needs the output will fail.",
        confirm: "Skip it",
        submit: () => sendAt("skip", row, {}, "Skipped."),
      }),

    supply: (row) =>
      offer("Take over by hand", row, () => askOutput(row, "Output", {
        title: `Take over ${row.path}`,
        text: "Do this step yourself and enter its result. The run goes on as if the node had produced it.",
        confirm: "Use this result",
        submit: (output) => sendAt("supply", row, { output }, "Your result was recorded."),
      }), { symbol: "pencil" }),

    happened: (row) =>
      offer("It happened", row, () => askOutput(row, "Result", {
        title: `${row.path} took effect`,
        text: "Enter the result as the other system shows it. The action will not run again.",
        confirm: "Record it and go on",
        submit: (output) => sendAt("resolve", row, { happened: true, output }, "Recorded."),
      }), { symbol: "check" }),

    didNotHappen(row) {
      const runsAgain = !row.details.unsettled && !row.details.stopping;
      const question = runsAgain
        ? { title: `Run ${row.path} again?`, text: "Check the other system first. If the action did take effect, it will now be done twice.", confirm: "Run it again" }
        : { title: `Record that ${row.path} did not happen?`, text: "Check the other system first. The action then counts as failed or cancelled: a fallback may run, and a rollback will not undo it.", confirm: "Record it" };
      const submit = () => sendAt("resolve", row, { happened: false }, runsAgain ? "It will run again." : "Recorded.");
      return confirmed("It did not happen", row, { symbol: runsAgain ? "repeat" : "cross" }, { ...question, submit });
    },

    signal(row) {
      const key = newKey();
      const ask = () => askOutput(row, "Payload", {
        title: `Send the signal ${row.name}`,
        text: "The run goes on as if the other system had sent it.",
        confirm: "Send",
        submit: (payload) => send("signal", row, { name: row.path, payload, key }, "The signal was sent."),
      });
      return (may("operate") || may("start")) && bound("Send the signal", row, ask, { symbol: "bell" });
    },

    requestCancel: (row) =>
      confirmed("Ask to cancel the job", row, { symbol: "ban" }, {
        title: `Ask the other system to cancel ${row.path}?`,
        text: "The run keeps checking until that system says how the job ended.",
        confirm: "Ask to cancel",
        submit: () => sendAt("request-cancel", row, {}, "Asked to cancel."),
      }),

    stopWaiting: (row) =>
      confirmed("Stop waiting", row, { symbol: "cross" }, {
        title: `Stop waiting for ${row.path}?`,
        text: "The node fails here. The job itself may go on in the other system.",
        confirm: "Stop waiting",
        submit: () => sendAt("stop-waiting", row, {}, "No longer waiting."),
      }),

    fork: (row) => offer("Fork from here", row, () => askFork(row), { symbol: "fork" }),

    // Named without `shown`, or a busy run would hold the button for ever. It only opens the question.
    cancel: (run) => offer("Cancel run", run, () => askCancel(run), { look: "danger", symbol: "ban", decides: `Cancel ${runId}` }),

    rollback: (run) =>
      confirmed("Roll back", run, { look: "danger", symbol: "undo" }, {
        title: "Roll this run back?",
        text: "Every finished action that has a compensation is undone, latest first. The run cannot be retried afterwards.",
        confirm: "Roll it back",
        submit: () => send("rollback", run, {}, "Rolling back."),
      }),
  };
}

function repeatedActions(paths) {
  if (!paths.length) return h("p", "No finished action would run again.");
  const more = paths.length > MAX_NAMED && h("li", `and ${paths.length - MAX_NAMED} more`);
  const list = h("ul.repeated", paths.slice(0, MAX_NAMED).map((path) => h("li", h("code", path))), more);
  return notice("waiting_human", `${plural(paths.length, "finished action")} may take effect a second time`, list);
}

function budgetDialog(submit) {
  const amount = (step) => h("input", { type: "number", min: 0, step });
  const inputs = { requests: amount(1), tokens: amount(1), cost: amount("any") };
  dialog({
    title: "Add budget and go on",
    text: "These amounts are added to the budget that ran out. Finished work is kept.",
    body: [labelled("More requests", inputs.requests), labelled("More tokens", inputs.tokens), labelled("More cost", inputs.cost)],
    confirm: "Add and retry",
    submit() {
      const given = Object.entries(inputs).filter(([, input]) => input.valueAsNumber > 0);
      if (!given.length) throw new Error("Enter at least one amount.");
      return submit(Object.fromEntries(given.map(([name, input]) => [name, input.valueAsNumber])));
    },
  });
}
