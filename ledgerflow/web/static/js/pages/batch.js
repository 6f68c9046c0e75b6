// Starting a batch from a file, and following it.

import { get, upload, withQuery, workflowPath } from "../api.js";
import { h, update } from "../lib/dom.js";
import { count, when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { phraseText } from "../lib/refusals.js";
import { badge, hasEnded } from "../lib/vocabulary.js";
import { attempt, disclosure, labelled, linkButton, meter, notice, pageHead, problemLine, select } from "../lib/widgets.js";
import { go } from "../router.js";
import { batchPath, batchTable, resultsButton } from "../stats/results.js";
import { t } from "../words/stats.js";
import { runTable } from "./runs.js";
import { unserved } from "./workflows.js";

const MAX_MEGABYTES = 32;
const FAILURES_SHOWN = 10;
const remarks = new Map(); // What the server said about each file that was sent from this tab.

export async function newBatchPage({ params: [name] }) {
  const [workflow, { batches }] = await Promise.all([get(workflowPath(name)), get("/batches", { workflow: name })]);
  const file = h("input", { type: "file", required: true, accept: ".xlsx,.xlsm,.csv,.tsv,.txt,.jsonl,.ndjson,.json" });
  const [submit, problem, options] = [h("button.button.primary", icon("play"), t("Start the batch")), problemLine(), optionFields()];
  problem.classList.add("text");
  async function start() {
    const [chosen] = file.files;
    if (chosen.size > MAX_MEGABYTES * 2 ** 20) throw new Error(t("The file is over {n} MB. Split it, or start it with the command ledgerflow start.", { n: MAX_MEGABYTES }));
    // A browser refuses a file that was saved again after it was chosen.
    const content = await chosen.arrayBuffer().catch(() => {
      file.value = "";
      throw new Error(t("The file has changed since you chose it. Choose it again."));
    });
    const { ignore_column: ignored, ...query } = Object.fromEntries([...new FormData(form)].map(([key, value]) => [key, value.trim()]));
    Object.assign(query, { filename: chosen.name, format: /\.txt$/i.test(chosen.name) ? "csv" : null, ignore_column: ignored.split("\n").map((title) => title.trim()) });
    const batch = await upload(`${workflowPath(name)}/batches`, query, content).catch((error) => {
      options.open ||= error.code === "invalid_input" || error.code === "key_conflict";
      throw error;
    });
    remarks.set(batch.id, batch);
    await go(batchPath(batch.id));
  }
  const onsubmit = (event) => (event.preventDefault(), attempt(submit, start, problem));
  const hint = t("A workbook, a CSV file or JSON Lines. Every row is checked before any starts, and a row that has run before does not run again.");
  const form = h("form.card.stack", { onsubmit }, labelled(t("File"), file, hint), columns(workflow.input_schema), problem, options, h(".row", submit));
  return h(".page.narrow", pageHead(t("Start {name} from a file", { name }), workflow.description, unserved(workflow)), form, batches.length > 0 && h("section.card.flush", h("h2", t("Latest batches")), batchTable(batches)));
}

function columns({ properties = {}, required = [] }) {
  const tags = (names) => names.map((name) => h("code.tag", name));
  const optional = Object.keys(properties).filter((name) => !required.includes(name));
  return [required.length > 0 && h(".row", t("Columns that it needs:"), tags(required)), optional.length > 0 && h(".row", t("Columns that it may have:"), tags(optional))];
}

/** The server's advice names the command's flags, so each field shows its own. */
function optionFields() {
  const field = (name, label, control) => labelled(label, Object.assign(control, { name }), h("code", `--${name.replaceAll("_", "-")}`));
  const choice = (...choices) => select([["", t("Not set")], ...choices]);
  const text = (placeholder) => h("input", { maxlength: 200, placeholder });
  return disclosure(
    t("How to read the file"),
    h(
      ".options",
      field("key_column", t("The column that identifies each row"), text()),
      field("key", t("A new name, to run all rows afresh"), text()),
      field("date_order", t("Order of dates"), choice(["dmy", t("Day first (dmy)")], ["mdy", t("Month first (mdy)")])),
      field("decimal_mark", t("Decimal mark"), choice(["point", t("Point: 1,234.5")], ["comma", t("Comma: 1.234,5")])),
      field("encoding", t("Encoding of a text file"), text("utf-8, gbk, cp1252")),
      field("sheet", t("Sheet"), text()),
      field("hidden_rows", t("Hidden rows"), choice(["include", t("Include them")], ["skip", t("Skip them")])),
      field("tenant", t("Tenant"), text()),
      field("ignore_column", t("Columns to leave out, one on each line"), h("textarea")),
    ),
  );
}

export async function batchPage({ params: [id], signal }) {
  const [progress, failures, problem] = [h("section.card.stack"), h(".slot"), problemLine()];
  let batch;
  async function load() {
    batch = await get(batchPath(id));
    const { runs } = batch.statuses.failed ? await get("/runs", { batch: batch.id, status: "failed", limit: FAILURES_SHOWN }) : { runs: [] };
    update(progress, batch.statuses, () => drawProgress(batch));
    update(failures, runs, () => runs.length > 0 && h("section.card.flush", h("h2", t("Latest failures")), runTable(runs)));
  }
  await load();
  keepFresh(load, 2, signal, reportTo(problem));
  const about = t("A batch of {workflow}, started by {name}, {when}", { workflow: h("a.underlined", { href: workflowPath(batch.workflow) }, batch.workflow), name: batch.by, when: when(batch.created_at) });
  const head = pageHead(batch.name, about, linkButton(t("Runs"), withQuery("/runs", { batch: batch.id }), "list"), resultsButton({ batch: batch.id }, "primary"));
  return h(".page", head, problem, progress, notices(batch), failures);
}

function drawProgress({ id, rows, statuses }) {
  const counts = Object.entries(statuses).sort();
  const ended = counts.filter(([status]) => status === "deleted" || hasEnded({ status }));
  const link = ([status, n]) => (status === "deleted" ? h("span.tag", t("{n} deleted", { n })) : h("a", { href: withQuery("/runs", { batch: id, status }) }, badge(status, ` · ${count(n)}`)));
  return [
    h("h2", t("{done} of {n} row has ended|{done} of {n} rows have ended", { done: ended.reduce((sum, [, n]) => sum + n, 0), n: rows })),
    meter(Object.fromEntries(ended.map(([status, n]) => [status, n / rows]))),
    h(".row", counts.map(link)),
  ];
}

function notices({ id, rows, started }) {
  const { note_phrases: notes = [], refused = [] } = remarks.get(id) ?? {};
  const lines = (texts) => texts.map((text) => h("p.text", text));
  return [
    started < rows && notice("idle", t("{n} row already had a run, and did not run again.|{n} rows already had runs, and did not run again.", { n: rows - started }), h("p", t("The results include every row."))),
    notes.length > 0 && notice("idle", t("Notes on the file"), lines(notes.map(phraseText))),
    refused.length > 0 && notice("failed", t("These rows were refused. Mend them, and start the file again."), lines(refused.map(({ row, message, detail }) => t("Row {row}: {message}", { row: String(row), message: detail ?? message })))),
  ];
}
