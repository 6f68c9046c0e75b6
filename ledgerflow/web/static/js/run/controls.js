// What an operator can do to a run. Each function gives a button; those that cannot be undone ask first.

import { get, may, newKey, post, runPath } from "../api.js";
import { schemaForm } from "../forms/form.js";
import { h } from "../lib/dom.js";
import { button, dialog, labelled, toast } from "../lib/widgets.js";
import { go } from "../router.js";

export function controls(runId, onchange) {
  async function send(verb, body, done) {
    try {
      const state = await post(`${runPath(runId)}/${verb}`, body);
      toast(done);
      return state;
    } finally {
      onchange();
    }
  }
  const offer = (text, act, options) => may("operate") && button(text, act, options);
  const confirmed = (text, options, question) => offer(text, () => dialog({ danger: true, ...question }), options);

  /** A dialog with a form for the node's output. */
  async function askOutput(row, label, { submit, ...question }) {
    const form = schemaForm((await get(`${runPath(runId)}/node`, { path: row.path })).output_schema, undefined, label);
    dialog({ ...question, body: form.element, submit: () => submit(form.read()) });
  }

  return {
    retry: (path, text = "Retry", look = "primary") => offer(text, () => send("retry", { path }, "Trying again."), { look, symbol: "repeat" }),

    addBudget: (path) => offer("Add budget", () => budgetDialog((amounts) => send("retry", { path, add_budget: amounts }, "Budget added.")), { look: "primary", symbol: "plus" }),

    skip: ({ path }) =>
      confirmed("Skip", { symbol: "skip" }, {
        title: `Skip ${path}?`,
        text: "The run goes on without this node's output. A later node that needs the output will fail.",
        confirm: "Skip it",
        submit: () => send("skip", { path }, "Skipped."),
      }),

    supply: (row) =>
      offer("Take over by hand", () => askOutput(row, "Output", {
        title: `Take over ${row.path}`,
        text: "Do this step yourself and enter its result. The run goes on as if the node had produced it.",
        confirm: "Use this result",
        submit: (output) => send("supply", { path: row.path, output }, "Your result was recorded."),
      }), { symbol: "pencil" }),

    happened: (row) =>
      offer("It happened", () => askOutput(row, "Result", {
        title: `${row.path} took effect`,
        text: "Enter the result as the other system shows it. The action will not run again.",
        confirm: "Record it and go on",
        submit: (output) => send("resolve", { path: row.path, happened: true, output }, "Recorded."),
      }), { symbol: "check" }),

    didNotHappen: ({ path }) =>
      confirmed("It did not happen", { symbol: "repeat" }, {
        title: `Run ${path} again?`,
        text: "Check the other system first. If the action did take effect, it will now be done twice.",
        confirm: "Run it again",
        submit: () => send("resolve", { path, happened: false }, "It will run again."),
      }),

    signal(row) {
      const key = newKey();
      const ask = () => askOutput(row, "Payload", {
        title: `Send the signal ${row.name}`,
        text: "The run goes on as if the other system had sent it.",
        confirm: "Send",
        submit: (payload) => send("signal", { name: row.path, payload, key }, "The signal was sent."),
      });
      return (may("operate") || may("start")) && button("Send the signal", ask, { symbol: "bell" });
    },

    requestCancel: ({ path }) =>
      confirmed("Ask to cancel the job", { symbol: "ban" }, {
        title: `Ask the other system to cancel ${path}?`,
        text: "The run keeps checking until that system says how the job ended.",
        confirm: "Ask to cancel",
        submit: () => send("request-cancel", { path }, "Asked to cancel."),
      }),

    stopWaiting: ({ path }) =>
      confirmed("Stop waiting", { symbol: "cross" }, {
        title: `Stop waiting for ${path}?`,
        text: "The node fails here. The job itself may go on in the other system.",
        confirm: "Stop waiting",
        submit: () => send("stop-waiting", { path }, "No longer waiting."),
      }),

    fork({ path }) {
      const key = newKey();
      return confirmed("Fork from here", { symbol: "fork" }, {
        title: `Fork from ${path}?`,
        text: "A new run keeps the results before this node, and does this node and all later ones again, actions included.",
        confirm: "Start the fork",
        submit: async () => go(runPath((await send("fork", { path, key }, "This is the new run.")).id)),
      });
    },

    cancel: () =>
      confirmed("Cancel run", { look: "danger", symbol: "ban" }, {
        title: "Cancel this run?",
        text: "Nothing more starts, except clean-up. What has been done stays done, and the run cannot be resumed.",
        confirm: "Cancel the run",
        submit: () => send("cancel", {}, "Cancelling."),
      }),

    rollback: () =>
      confirmed("Roll back", { look: "danger", symbol: "undo" }, {
        title: "Roll this run back?",
        text: "Every finished action that has a compensation is undone, latest first. The run cannot be retried afterwards.",
        confirm: "Roll it back",
        submit: () => send("rollback", {}, "Rolling back."),
      }),
  };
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
