// Numbers, times and names as people read them.

import { h } from "./dom.js";

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => (share == null ? "–" : `${+(share * 100).toFixed(1)}%`);
export const cost = (amount) => amount.toLocaleString("en", amount < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
export const shortId = (id) => id.slice(-8);

export function sentence(name) {
  const words = String(name).replaceAll("_", " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const [small, size, names] = seconds < 3599 ? [1, 60, ["min", "s"]] : seconds < 86370 ? [60, 60, ["h", "min"]] : [3600, 24, ["d", "h"]];
  const units = Math.round(seconds / small);
  return `${Math.floor(units / size)} ${names[0]}${units % size ? ` ${units % size} ${names[1]}` : ""}`;
}

export const secondsBetween = (from, to) => ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;
export const fullTime = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const clockTime = (at) => h("time", { datetime: at, title: fullTime(at) }, new Date(at).toLocaleTimeString(undefined, { hour12: false }));

const RELATIVE = new Intl.RelativeTimeFormat("en");

function relative(at) {
  const ahead = -secondsBetween(at);
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => Math.abs(ahead) >= size) ?? [];
  return unit ? RELATIVE.format(Math.round(ahead / size), unit) : ahead > 1 ? "in under a minute" : "just now";
}

/** "3 minutes ago" or "in 2 days", kept up to date. */
export const when = (at) => h("time.relative", { datetime: at, title: fullTime(at) }, relative(at));

setInterval(() => document.querySelectorAll("time.relative").forEach((time) => (time.textContent = relative(time.dateTime))), 20_000);

export function spending({ requests, tokens, cost: amount } = {}) {
  return [requests && plural(requests, "request"), tokens && plural(tokens, "token"), amount && `cost ${cost(amount)}`].filter(Boolean).join(" · ");
}
