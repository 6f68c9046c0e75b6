// When each node ran, on one time axis. Waiting is hatched, and never counts as the slowest work.

import { h } from "../lib/dom.js";
import { duration, secondsBetween } from "../lib/format.js";
import { shownStatus, statusIcon, statusText, traitsOf } from "../lib/vocabulary.js";
import { empty } from "../lib/widgets.js";
import { t } from "../words/node.js";
import { selecting } from "./chart-parts.js";

const MAX_BARS = 200;

const isIdle = (row) => traitsOf(row).waits && !traitsOf(row).polls;
// A block only adds up the bars inside it. A fan-out keeps its bar, since just one of its items is shown.
const hasBar = (row) => row.started_at && (!traitsOf(row).is_block || traitsOf(row).has_items);

export function timeline(view) {
  const { run } = view;
  const rows = view.rows.filter(hasBar);
  if (!rows.length) return empty("clock", t("Nothing has started yet"), t("Nodes appear here as they start."));
  rows.sort((a, b) => Date.parse(a.started_at) - Date.parse(b.started_at));
  const took = (row) => secondsBetween(row.started_at, row.ended_at ?? run.ended_at);
  const total = Math.max(secondsBetween(run.created_at, run.ended_at), 0.001);
  const share = (seconds) => Math.min(100, Math.max(0, (100 * seconds) / total));
  const slowest = rows.filter((row) => !isIdle(row)).reduce((worst, row) => (!worst || took(row) > took(worst) ? row : worst), null);
  const line = (row) => {
    const from = Math.min(99, share(secondsBetween(run.created_at, row.started_at)));
    const style = { marginLeft: `${from}%`, width: `${Math.min(100 - from, share(took(row)))}%` };
    return h(
      "button",
      { ...selecting(row, view), "data-status": shownStatus(row) },
      h("span", statusIcon(shownStatus(row)), row.path, h("span.unseen", statusText(shownStatus(row))), " ", row === slowest && h("span.tag.warn", t("Slowest"))),
      h("span.track", h("span.bar", { style, class: isIdle(row) && "idle" })),
      h("span.number.small", duration(took(row))),
    );
  };
  const hasItems = rows.some((row) => traitsOf(row).has_items);
  return h(
    ".stack",
    h(".timeline", h(".muted.small", h("span.axis", h("span", "0"), h("span", duration(total)))), rows.slice(-MAX_BARS).map(line)),
    rows.length > MAX_BARS && h("p.muted.small", t("The latest {n}.", { n: MAX_BARS })),
    h("p.muted.small", t("Hatched bars wait for a person, a signal or a time.")),
    hasItems && h("p.muted.small", t("Of a fan-out, the item chosen in the chart is shown.")),
  );
}
