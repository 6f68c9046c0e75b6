// What models have cost, by day and by workflow, tenant and model; and the budgets that runs share.

import { get, may, post, withQuery } from "../api.js";
import { bars } from "../lib/bars.js";
import { now } from "../lib/clock.js";
import { h, update } from "../lib/dom.js";
import { cost, count, fullTime, spending, when } from "../lib/format.js";
import { formatLocale } from "../lib/language.js";
import { keepFresh, reportTo } from "../lib/refresh.js";
import { button, dialog, disclosure, empty, labelled, linkButton, meter, pageHead, problemLine, select, table, toast } from "../lib/widgets.js";
import { go } from "../router.js";
import { t } from "../words/spend.js";

const DAY_MS = 86_400_000;
const PERIODS = [7, 30, 90, 365];
const MOST_ROWS = 20, MOST_BUDGETS = 100;
const MEASURES = { requests: [t("Requests"), count], tokens: [t("Tokens"), count], cost: [t("Cost"), cost] };
const GROUPS = { workflow: t("Workflow"), tenant: t("Tenant"), model: t("Model") };
const PER = { hour: t("Per hour"), day: t("Per day"), month: t("Per month") };

export async function spendPage({ query, signal }) {
  const chosen = Object.fromEntries(query);
  const length = PERIODS.includes(Number(chosen.days)) ? Number(chosen.days) : 30;
  const filters = Object.fromEntries(Object.keys(GROUPS).map((name) => [name, chosen[name]]));
  const address = (changes) => withQuery("/spend", { ...chosen, ...changes });
  const [report, budgets, problem] = [h(".page"), h(".slot"), problemLine()];

  async function load() {
    const days = Array.from({ length }, (_, index) => new Date(now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10));
    const sum = (by, limit) => get("/spend", { ...filters, since: days[0], by, limit });
    const [accounts, daily, ...groups] = await Promise.all([loadBudgets(chosen.budget), sum("day"), ...Object.keys(GROUPS).map((by) => sum(by, MOST_ROWS))]);
    update(report, [days, daily, groups], () => drawReport(days, daily, groups, chosen.measure, address));
    update(budgets, accounts, () => accounts.length > 0 && budgetsCard(accounts, refresh));
  }
  const refresh = keepFresh(load, 15, signal, reportTo(problem));
  await load();

  const periods = PERIODS.map((n) => [n, t("Last {n} days", { n })]);
  const period = select(periods, { "aria-label": t("Period"), value: length, onchange: () => go(address({ days: period.value })) });
  const narrowed = Object.entries({ ...GROUPS, budget: t("Budget") }).filter(([name]) => chosen[name]);
  const clear = narrowed.map(([name, title]) => linkButton(t("{group}: {name}", { group: title, name: chosen[name] }), address({ [name]: null }), "cross", "filter"));
  const head = pageHead(t("Spend"), t("What models have cost, in the currency of their prices. Days are in UTC."), period);
  return h(".page.spend", head, problem, h(".row", clear), chosen.budget ? [budgets, report] : [report, budgets]);
}

/** Budgets reach over all workflows and tenants, so someone whose access is limited sees none. */
async function loadBudgets(name) {
  try {
    return (await get("/budgets", { name, limit: MOST_BUDGETS })).budgets;
  } catch (error) {
    if (error.status === 403) return [];
    throw error;
  }
}

function drawReport(days, { total, rows }, groups, wanted, address) {
  if (!rows.length) return h(".card", empty("coins", t("No model requests in this period"), t("Each request counts here as soon as it is sent.")));
  const measure = Object.hasOwn(MEASURES, wanted) ? wanted : total.cost ? "cost" : "tokens";
  const figure = ([name, [title, format]]) => h(".card", h("dt", title), h("dd", format(total[name])));
  const choice = ([name, [title]]) => h("a.button.quiet", { href: address({ measure: name }), "aria-current": name === measure && "true" }, title);
  return [
    h("dl.figures", Object.entries(MEASURES).map(figure)),
    total.unpriced > 0 && h("p.muted", t("{n} reply came from a model with no price, and adds no cost.|{n} replies came from models with no price, and add no cost.", { n: total.unpriced })),
    h(
      "section.card.stack",
      h(".row.spread", h("h2", t("By day")), h(".row", Object.entries(MEASURES).map(choice))),
      chart(days, rows, measure),
      disclosure(t("As a table"), table([[t("Day"), (row) => dayName(row.day)], ...measureColumns()], rows.toReversed())),
    ),
    h(".halves", groups.map((group) => groupCard(group, address))),
  ];
}

const dayName = (day) => new Date(day).toLocaleDateString(formatLocale, { month: "short", day: "numeric", timeZone: "UTC" });
const measureColumns = () => Object.entries(MEASURES).map(([name, [title, format]]) => [title, (row) => format(row[name]), "number"]);

function chart(days, rows, measure) {
  const [title, format] = MEASURES[measure];
  const byDay = new Map(rows.map((row) => [row.day, row]));
  const most = Math.max(...rows.map((row) => row[measure]));
  const hint = (day) => `${dayName(day)}\n${spending(byDay.get(day))}`;
  return h(
    ".daily",
    { role: "img", "aria-label": t("{measure} by day, up to {most}", { measure: title, most: format(most) }) },
    h(".scale", h("span", format(most)), h("span", format(0))),
    h(".columns", bars(days, (day) => byDay.get(day)?.[measure], hint)),
    h(".dates", [0, days.length >> 1, days.length - 1].map((index) => h("span", dayName(days[index])))),
  );
}

function groupCard({ by: [by], rows, groups }, address) {
  const name = (row) => (row[by] === null ? h("span.muted", t("No tenant")) : h("a", { href: address({ [by]: row[by] }) }, row[by]));
  const more = groups > rows.length && h("p.muted.small.padded", t("The {n} largest of {all}. The command ledgerflow spend lists them all.", { n: rows.length, all: groups }));
  return h("section.card.flush", { "data-by": by }, table([[GROUPS[by], name, "name"], ...measureColumns()], rows), more);
}

function budgetsCard(accounts, onchange) {
  const card = (account) =>
    h(
      "article.card.stack",
      h("div", h("h2", account.name), h("p.muted.name", [account.key, PER[account.per]].filter(Boolean).join(" · "))),
      Object.keys(account.allowed).map((measure) => usage(account, measure)),
      account.waiting > 0 && h("strong", t("{n} run is waiting|{n} runs are waiting", { n: account.waiting })),
      account.additions.slice(-3).map(({ by, at, amounts }) => h("p.muted.small", t("{name} added {amounts}, {when}", { name: by, amounts: spending(amounts), when: when(at) }))),
      h("p.muted.small", t("Starts afresh at {time}", { time: fullTime(account.ends_at) })),
      may("operate") && h(".row", button(t("Add more"), () => askToAdd(account, onchange), { symbol: "plus", key: JSON.stringify([account.name, account.key, account.per]) })),
    );
  const more = accounts.length === MOST_BUDGETS && h("p.muted.small", t("These are the first {n}. The command ledgerflow budget list finds the others.", { n: MOST_BUDGETS }));
  return h("section.stack.budgets", h("h2", t("Shared budgets")), h(".cards", accounts.map(card)), more);
}

function usage({ allowed, used, waiting }, measure) {
  const [title, format] = MEASURES[measure];
  const share = allowed[measure] ? Math.min(1, used[measure] / allowed[measure]) : 1;
  const amounts = t("{used} of {allowed}", { used: format(used[measure]), allowed: format(allowed[measure]) });
  return h(".stack.tight", h(".row.spread", h("span", title), h("span", amounts)), meter({ [waiting ? "waiting_human" : "running"]: share }));
}

function askToAdd({ name, key, allowed }, onchange) {
  const inputs = Object.keys(allowed).map((measure) => [measure, h("input", { type: "number", min: 0, step: measure === "cost" ? "any" : 1 })]);
  dialog({
    title: t("Add to {budget}", { budget: key ? `${name} · ${key}` : name }),
    text: t("This is for the current period only. The runs that wait for it go on."),
    body: inputs.map(([measure, input]) => labelled(MEASURES[measure][0], input)),
    confirm: t("Add"),
    async submit() {
      const amounts = inputs.map(([measure, input]) => [measure, input.valueAsNumber]).filter(([, amount]) => amount > 0);
      if (!amounts.length) throw new Error(t("Enter an amount above zero."));
      await post("/budgets/add", { name, key, amounts: Object.fromEntries(amounts) });
      toast(t("Added."));
      onchange();
    },
  });
}
