// Downloading the results of a selection, and the list of batches.

import { download } from "../api.js";
import { h } from "../lib/dom.js";
import { count, when } from "../lib/format.js";
import { button, dialog, labelled, select, table } from "../lib/widgets.js";
import { t } from "../words/stats.js";

const FORMATS = [["xlsx", t("Excel workbook (.xlsx)")], ["csv", t("CSV (.csv)")], ["jsonl", t("JSON Lines (.jsonl), for programs")]];

export const batchPath = (id) => `/batches/${encodeURIComponent(id)}`;

/** `filters` are those of the API's selection, or a function that gives them when the button is pressed. */
export function resultsButton(filters, look) {
  function ask() {
    const format = select(FORMATS);
    dialog({
      title: t("Download the results"),
      text: t("A row for each run, with its input, its status and its output as they are now. Secrets are masked."),
      body: labelled(t("Format"), format),
      confirm: t("Download"),
      submit: () => download("/results", { ...(typeof filters === "function" ? filters() : filters), format: format.value }),
    });
  }
  return button(t("Results"), ask, { symbol: "download", look });
}

export function batchTable(batches) {
  const columns = [
    [t("File"), (batch) => [h("div", h("a", { href: batchPath(batch.id) }, batch.name)), h(".muted.small", batch.by)]],
    [t("Rows"), (batch) => count(batch.rows), "number"],
    [t("Started"), (batch) => when(batch.created_at), "muted nowrap"],
  ];
  return table(columns, batches);
}
