// How a workflow's figures have moved over the period: a small chart for each, and the same as a table.

import { bars } from "../lib/bars.js";
import { h } from "../lib/dom.js";
import { cost, count, duration, percent } from "../lib/format.js";
import { formatLocale } from "../lib/language.js";
import { disclosure, table } from "../lib/widgets.js";
import { t } from "../words/stats.js";

const DAY = 86_400;
const TITLES = { 300: t("Every five minutes"), 3600: t("By hour"), [DAY]: t("By day (UTC)"), [7 * DAY]: t("By week (UTC)") };
const failureRate = (step) => (step.completion_rate == null ? null : (step.statuses.failed ?? 0) / ["completed", "failed", "cancelled"].reduce((sum, status) => sum + (step.statuses[status] ?? 0), 0));

// Each is [title, its value in a step, how to show that, its colour].
const MEASURES = [
  [t("Runs"), (step) => step.runs, count, "running"],
  [t("Failure rate"), failureRate, percent, "failed"],
  [t("Median time"), (step) => step.p50, duration, "running"],
  [t("Cost per ended run"), (step) => step.cost_per_run, cost, "running"],
  [t("Median time to decide"), (step) => step.decision_p50, duration, "waiting_human"],
];

export function trends({ step: seconds, trend }) {
  if (trend.length < 2) return null;
  const form = new Intl.DateTimeFormat(formatLocale, seconds < DAY ? { month: "short", day: "numeric", hour: "numeric", minute: "numeric" } : { dateStyle: "medium", timeZone: "UTC" });
  const start = (step) => form.format(new Date(step.start));
  const shown = MEASURES.filter(([, value]) => trend.some(value)).map(([title, value, format, tone]) => {
    const text = (step) => (value(step) == null ? "–" : format(value(step)));
    return { title, value, text, tone };
  });
  const columns = [[t("From"), start, "nowrap"], ...shown.map(({ title, text }) => [title, text, "number"])];
  return h("section.card.stack", h("h2", TITLES[seconds]), h(".trends", shown.map((measure) => chart(measure, trend, start))), disclosure(t("As a table"), table(columns, trend.toReversed())));
}

function chart({ title, value, text, tone }, steps, start) {
  const peak = steps.reduce((best, step) => (value(step) > (value(best) ?? 0) ? step : best));
  const hint = (step) => `${start(step)}\n${text(step)}`;
  const most = t("up to {most}", { most: text(peak) });
  return h(
    ".stack.tight",
    h(".row.spread", h("b", title), h("span.muted.small", most)),
    h(".trend", { role: "img", "aria-label": `${title}, ${most}`, "data-status": tone }, bars(steps, value, hint)),
    h(".row.spread.muted.small", h("span", start(steps[0])), h("span", start(steps.at(-1)))),
  );
}
