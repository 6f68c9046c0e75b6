// Keeping a page current without flooding the server.

import { t } from "../words/shell.js";

const MIN_PAUSE_MS = 120;

/**
 * Run `load` every `seconds` while the tab is visible, after an outage, and whenever the returned function is called.
 * Loads never overlap, and the pause between them grows with the time that they take.
 */
export function keepFresh(load, seconds, signal, onproblem = () => {}) {
  let busy = false, again = false;
  async function refresh() {
    again = true;
    if (busy) return;
    busy = true;
    while (again && !signal.aborted) {
      again = false;
      const began = performance.now();
      try {
        await load();
        onproblem(null);
      } catch (error) {
        if (error.status === undefined) reportError(error);
        onproblem(error);
      }
      await new Promise((resume) => setTimeout(resume, Math.min(2000, MIN_PAUSE_MS + 2 * (performance.now() - began))));
    }
    busy = false;
  }
  const ifVisible = () => document.hidden || refresh();
  const timer = setInterval(() => (signal.aborted ? clearInterval(timer) : ifVisible()), seconds * 1000);
  document.addEventListener("visibilitychange", ifVisible, { signal });
  addEventListener("recovered", ifVisible, { signal });
  return () => void refresh();
}

/** An `onproblem` that says in `line` that what is shown may be stale. */
export const reportTo = (line) => (error) => {
  const text = error?.isOutage ? t("This page is not up to date.") : error ? t("This page is not up to date. {why}", { why: error.message }) : "";
  if (line.textContent !== text) line.textContent = text;
};
