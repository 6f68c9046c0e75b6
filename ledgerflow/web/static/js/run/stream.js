// A run's live events: a nudge when it changes, and each model's text as it is written.

const MAX_TEXT = 20_000;
const MAX_WRITERS = 200;

export function runStream(view, signal, { onchange, ontoken }) {
  const texts = new Map();
  let source = null;

  function close() {
    source?.close();
    source = null;
  }

  function receive(event) {
    const { path, text } = JSON.parse(event.data);
    const before = texts.get(path) ?? "";
    texts.delete(path);
    texts.set(path, (before + text).slice(-MAX_TEXT));
    if (texts.size > MAX_WRITERS) texts.delete(texts.keys().next().value);
    ontoken(path);
  }

  function changed(event) {
    const { type, path } = JSON.parse(event.data);
    if (type === "model.replied" || type === "model.failed") texts.delete(path);
    onchange();
  }

  /** A browser has few connections to one server, so a hidden tab gives its own up. */
  function follow() {
    const isOver = view.ended && view.run.status !== "failed"; // A retry's model text is sent only if someone is already listening.
    if (isOver || document.hidden || signal.aborted) return close();
    if (source && source.readyState !== EventSource.CLOSED) return;
    source = new EventSource(`/api${view.path}/stream?after=${view.run.last_event}&through_failure=true`);
    source.addEventListener("change", changed);
    source.addEventListener("token", receive);
    source.addEventListener("end", () => (close(), onchange()));
  }

  signal.addEventListener("abort", close);
  document.addEventListener("visibilitychange", () => document.hidden && close(), { signal });
  return { follow, textOf: (path) => texts.get(path) ?? "" };
}
