// Numbers, times and names as people read them.

import { t } from "../words/shell.js";
import { now } from "./clock.js";
import { h } from "./dom.js";
import { formatLocale, wordLocale } from "./language.js";

export const count = (number) => number.toLocaleString(formatLocale);
export const cost = (amount) => amount.toLocaleString(formatLocale, amount < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
export const listOf = (names) => new Intl.ListFormat(wordLocale).format(names);
export const shortId = (id) => id.slice(-12); // With 8 digits, a million runs would have a hundred clashes.

/** With as many decimals as it takes to tell nearly all from all, and nearly none from none. */
export function percent(share) {
  if (share == null) return "–";
  const places = [1, 2, 3, 4, 5, 6, 7, 8].find((n) => ![0, 100].includes(+(share * 100).toFixed(n))) ?? 1;
  return share.toLocaleString(formatLocale, { style: "percent", maximumFractionDigits: places });
}

export function sentence(name) {
  const words = String(name).replaceAll("_", " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

const UNITS = Object.fromEntries(
  ["millisecond", "second", "minute", "hour", "day"].map((unit) => [unit, new Intl.NumberFormat(wordLocale, { style: "unit", unit })]),
);

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 0.9995) return UNITS.millisecond.format(Math.max(0, Math.round(seconds * 1000)));
  if (seconds < 59.5) return UNITS.second.format(+seconds.toFixed(seconds < 10 ? 1 : 0));
  const [step, size, large, small] = seconds < 3599 ? [1, 60, "minute", "second"] : seconds < 86370 ? [60, 60, "hour", "minute"] : [3600, 24, "day", "hour"];
  const steps = Math.round(seconds / step);
  return [UNITS[large].format(Math.floor(steps / size)), steps % size && UNITS[small].format(steps % size)].filter(Boolean).join(" ");
}

/** Without `to`, until now by the server's clock. */
export const secondsBetween = (from, to) => ((to ? Date.parse(to) : now()) - Date.parse(from)) / 1000;
export const fullTime = (at) => new Date(at).toLocaleString(formatLocale, { dateStyle: "medium", timeStyle: "medium" });
export const clockTime = (at) => h("time", { datetime: at, title: fullTime(at) }, new Date(at).toLocaleTimeString(formatLocale, { hourCycle: "h23" }));

const RELATIVE = new Intl.RelativeTimeFormat(wordLocale);

function relative(at) {
  const ahead = -secondsBetween(at);
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => Math.abs(ahead) >= size) ?? [];
  return unit ? RELATIVE.format(Math.round(ahead / size), unit) : ahead > 2 ? t("in under a minute") : t("just now");
}

/** "3 minutes ago" or "in 2 days", kept up to date. */
export const when = (at) => h("time.relative", { datetime: at, title: fullTime(at) }, relative(at));

setInterval(() => document.querySelectorAll("time.relative").forEach((time) => (time.textContent = relative(time.dateTime))), 20_000);

export function spending({ requests, tokens, cost: amount } = {}) {
  const parts = [
    requests && t("{n} request|{n} requests", { n: requests }),
    tokens && t("{n} token|{n} tokens", { n: tokens }),
    amount && t("cost {amount}", { amount: cost(amount) }),
  ];
  return parts.filter(Boolean).join(" · ");
}
