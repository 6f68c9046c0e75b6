// The form that starts a run.

import { get, may, newKey, post, runPath, session, workflowPath } from "../api.js";
import { fieldProblem } from "../forms/control.js";
import { field, pointAtMisfit, schemaForm } from "../forms/form.js";
import { choiceInput, numberInput } from "../forms/inputs.js";
import { h } from "../lib/dom.js";
import { draft } from "../lib/drafts.js";
import { when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { ifAccepted } from "../lib/vocabulary.js";
import { attempt, disclosure, notice, pageHead, problemLine, toast } from "../lib/widgets.js";
import { isUnanswered } from "../review/sending.js";
import { go } from "../router.js";
import { t } from "../words/start.js";

const PRIORITY = { type: "integer", minimum: -1000, maximum: 1000 };

export async function startPage({ params: [name] }) {
  if (!may("start")) throw new Error(t("You may not start runs. Ask an administrator for the role “start”."));
  const workflow = await get(workflowPath(name));
  const kept = draft(`start ${name}`);
  const saved = kept.read() ?? {};
  const form = schemaForm(workflow.input_schema, undefined, t("Input"), saved.input);
  const key = h("input", { maxlength: 255, autocomplete: "off", value: saved.key ?? "" });
  const keyProblem = fieldProblem(key);
  const priority = numberInput(PRIORITY, undefined, saved.priority);
  // Someone with several tenants has to name one, unless the workflow takes it from its input.
  const tenant = session.tenants?.length > 1 && !workflow.specs[""].options.tenant ? choiceInput({ enum: session.tenants, needed: true }, undefined, saved.tenant) : null;
  const [submit, problem] = [h("button.button.primary", icon("play"), t("Start the run")), problemLine()];
  let unconfirmedKey = saved.unconfirmedKey; // Of a start that got no reply. Pressing again must not make a second run.
  const keep = () => kept.write({ input: form.save(), key: key.value, priority: priority.save(), tenant: tenant?.save(), unconfirmedKey });

  async function runWith(wanted) {
    const { runs } = await get("/runs", { workflow: name, key: wanted, limit: 1 });
    return runs[0];
  }

  async function start() {
    keyProblem.say();
    const options = { priority: priority.read(), tenant: tenant?.read() };
    const [input, typedKey] = [form.read(), key.value.trim()];
    pointAtMisfit(element);
    const earlier = unconfirmedKey && (await runWith(unconfirmedKey));
    if (earlier) return arrive(earlier, t("Your earlier attempt did start this run, so no other was started."));
    const taken = typedKey && (await runWith(typedKey));
    if (taken) refuseKey(t("This key started {run} {when}. For a new run, choose another key.", { run: h("a", { href: runPath(taken.id) }, t("another run")), when: when(taken.created_at) }));
    const run = await send({ workflow: name, input, ...options, key: typedKey || unconfirmedKey || newKey() });
    await arrive(run, ifAccepted(run));
  }

  async function send(body) {
    try {
      return await post("/runs", body);
    } catch (error) {
      if (error.code === "key_conflict" && key.value.trim()) refuseKey(t("This key has been used. For a new run, choose another key."));
      if (!isUnanswered(error)) throw error;
      unconfirmedKey = body.key;
      keep();
      const run = await runWith(body.key).catch(() => null);
      if (run) return run;
      throw new Error(t("No reply came, so the run may not have started. Press again: it will not start twice."));
    }
  }

  function refuseKey(words) {
    keyProblem.say(words);
    pointAtMisfit(more);
  }

  function arrive(run, message) {
    kept.clear();
    if (message) toast(message);
    return go(runPath(run.id));
  }

  const keyHint = t("Your own name for this run, such as an order number. The same key never starts a second run.");
  const keyField = field(t("Key"), { description: keyHint }, { input: key, element: h(".control", key, keyProblem.element) });
  const priorityField = field(t("Priority"), { description: t("Higher goes first. The default is 0.") }, priority);
  const more = disclosure(t("Key and priority"), keyField, priorityField);
  more.open = Boolean(key.value || priority.input.value);
  const events = { oninput: keep, onsubmit: (event) => (event.preventDefault(), attempt(submit, start, problem)) };
  const element = h("form.card.stack", { novalidate: true, ...events }, tenant && field(t("Tenant"), {}, tenant), form.element, more, problem, h(".row", submit));
  return h(
    ".page.narrow",
    pageHead(t("Start {name}", { name }), workflow.description),
    !workflow.served && notice("waiting_human", t("No worker serves this workflow now"), h("p", t("A run that you start will wait until one does. If the workflow was retired, that may be never."))),
    element,
  );
}
