// Small pieces that every page uses.

import { t } from "../words/shell.js";
import { h, newId } from "./dom.js";
import { icon } from "./icons.js";
import { statusIcon } from "./vocabulary.js";

const toasts = h(".toasts", { role: "status" });
document.body.append(toasts);

export function toast(text) {
  const note = toasts.appendChild(h("p", text));
  setTimeout(() => note.remove(), 3000 + 40 * text.length);
}

export const problemLine = () => h("p.problem", { role: "alert" });

/** Do `work` once at a time. What goes wrong is shown in `problem`, or else as a toast. */
export async function attempt(control, work, problem) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  problem?.replaceChildren();
  try {
    await work();
  } catch (error) {
    problem?.isConnected ? problem.replaceChildren(error.message) : toast(error.message);
  } finally {
    control.ariaBusy = null;
  }
}

/** `decides` names what a press would decide. steady.js guards such a button, and focus never passes to one that differs. */
export function button(text, onclick, { look, symbol, problem, decides, key = decides ?? text, ...attributes } = {}) {
  const press = () => attempt(element, onclick, problem);
  const element = h("button.button", { type: "button", class: look, onclick: press, "data-key": key, "data-decides": decides, ...attributes }, symbol && icon(symbol), text);
  return element;
}

export const iconButton = (label, symbol, onclick, more) => button("", onclick, { look: "quiet", symbol, key: label, "aria-label": label, title: label, ...more });
export const linkButton = (text, href, symbol, look) => h("a.button", { href, class: look, "data-key": text }, icon(symbol), text);

export function labelled(text, control, hint) {
  control.id ||= newId();
  return h(".field", h("label", { for: control.id }, text), control, hint && h("p.muted.small", hint));
}

export const select = (choices, attributes) => h("select", attributes, choices.map(([value, text]) => h("option", { value }, text)));

/** A modal form. It stays open, with the reason, for as long as `submit` throws; a stale one can only be left. */
export function dialog({ title, text, details, body, confirm, danger, submit }) {
  const problem = problemLine();
  const go = h("button.button.primary", { class: danger && "danger", "data-decides": newId() }, confirm);
  const back = button(t("Go back"), () => box.close(), { autofocus: danger && !body });
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(go, send, problem);
  };
  async function send() {
    try {
      await submit();
      box.close();
    } catch (error) {
      go.disabled = error.code === "already_decided";
      if (go.disabled) back.focus();
      throw error;
    }
  }
  const form = h("form.stack", { onsubmit }, h("h2", title), text && h("p.muted", text), details, body, problem, h(".row.actions", back, go));
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.appendChild(box).showModal();
}

export const notice = (status, title, ...body) => h(".notice", { "data-status": status }, statusIcon(status), h(".stack", h("strong", title), body));
export const empty = (symbol, title, text) => h(".empty", icon(symbol), h("strong", title), h("p", text));
export const pageHead = (title, text, ...actions) => h("header.page-head", h("div", h("h1", title), text && h("p.muted", text)), h(".row", actions));
export const disclosure = (title, ...body) => h("details", { "data-key": title }, h("summary", title), h(".stack", body));

/** `parts` maps a status to its share of the whole. */
export function meter(parts) {
  const part = ([status, share]) => h("span", { "data-status": status, style: { width: `${share * 100}%`, minWidth: share ? "3px" : "0" } });
  return h(".meter", { "aria-hidden": "true" }, Object.entries(parts).map(part));
}

/** Each column is [heading, cell(row), class]. The table takes focus, so that a keyboard can scroll it. */
export function table(columns, rows) {
  const head = h("tr", columns.map(([heading, , look]) => h("th", { scope: "col", class: look }, heading)));
  const line = (row) => h("tr", columns.map(([heading, cell, look]) => h("td", { class: look, "data-label": heading }, cell(row))));
  return h(".scroll", { tabindex: 0, "data-key": `table ${columns[0]?.[0]}` }, h("table", h("thead", head), h("tbody", rows.map(line))));
}

export function tabs(names, onchoose) {
  const choose = (index) => {
    buttons.forEach((tab, at) => Object.assign(tab, { ariaSelected: String(at === index), tabIndex: at === index ? 0 : -1 }));
    return buttons[index];
  };
  const buttons = names.map((name, index) => {
    const onkeydown = (event) => {
      const step = { ArrowLeft: names.length - 1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const next = buttons[(index + step) % names.length];
      next.focus();
      next.click();
    };
    return h("button", { type: "button", role: "tab", onkeydown, onclick: () => (choose(index), onchoose(name)) }, name);
  });
  choose(0);
  return h(".tabs", { role: "tablist" }, buttons);
}
