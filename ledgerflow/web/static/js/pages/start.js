import { get, may, newKey, post, runPath, workflowPath } from "../api.js";
import { schemaForm } from "../forms/form.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { ifAccepted } from "../lib/vocabulary.js";
import { attempt, disclosure, labelled, pageHead, problemLine, toast } from "../lib/widgets.js";
import { go } from "../router.js";

export async function startPage({ params: [name] }) {
  if (!may("start")) throw new Error("Your token cannot start runs. Ask an administrator for the role “start”.");
  const workflow = await get(workflowPath(name));
  const form = schemaForm(workflow.input_schema, undefined, "Input");
  const key = h("input", { maxlength: 255, pattern: "[ -~]*", title: "Use ASCII letters, digits and punctuation." });
  const priority = h("input", { type: "number", step: 1 });
  const [submit, problem] = [h("button.button.primary", icon("play"), "Start the run"), problemLine()];
  const ownKey = newKey(); // If the reply is lost, pressing again must not start a second run.
  const start = async () => {
    const body = { workflow: name, input: form.read(), ...(priority.value && { priority: priority.valueAsNumber }) };
    const run = await post("/runs", body, { "Idempotency-Key": key.value.trim() || ownKey });
    if (run.acceptance) toast(ifAccepted(run));
    await go(runPath(run.id));
  };
  const more = disclosure(
    "Key and priority",
    labelled("Key", key, "Your own name for this run, such as an order number. The same key never starts a second run."),
    labelled("Priority", priority, "Higher goes first. The default is 0."),
  );
  const onsubmit = (event) => (event.preventDefault(), attempt(submit, start, problem));
  return h(".page.narrow", pageHead(`Start ${name}`, workflow.description), h("form.card.stack", { onsubmit }, form.element, more, problem, h(".row", submit)));
}
