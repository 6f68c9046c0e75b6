// A press counts only if it can have been aimed. A button that decides something is held for a moment after it appears,
// moves, is uncovered or is pressed. Mouse, touch and keyboard all end in a click, so that is what gets stopped.
//
// Such a button has the attribute `data-decides`, which names what it would decide.

import { t } from "../words/shell.js";
import { toast } from "./widgets.js";

const HOLD_MS = 700; // Longer than a double click, a reaction or the wait before a key repeats.

let holds = new Map(); // By button.
let spots = new Map(); // The same holds, by meaning and position, so that a button redrawn as it was is not new.
let firstPage = true, timer;

function spotOf(button, modal) {
  const { x, y, width } = button.getBoundingClientRect();
  const covered = Boolean(modal) && !modal.contains(button);
  return [button.dataset.decides, covered, ...[x, y, width].map(Math.round)].join();
}

/** `expected` is for a change that cannot take the person by surprise, such as their own scrolling. */
function survey(expected) {
  const modal = [...document.querySelectorAll("dialog[open]")].at(-1);
  const found = [...document.querySelectorAll("[data-decides]")].map((button) => {
    const spot = spotOf(button, modal);
    const hold = expected ? (holds.get(button) ?? { until: 0 }) : (spots.get(spot) ?? { until: performance.now() + HOLD_MS });
    return { button, spot, hold };
  });
  holds = new Map(found.map(({ button, hold }) => [button, hold]));
  spots = new Map(found.map(({ spot, hold }) => [spot, hold]));
  mark();
}

function mark() {
  const now = performance.now();
  for (const [button, { until }] of holds) button.ariaDisabled = until > now ? "true" : null;
  const ends = [...holds.values()].map(({ until }) => until).filter((until) => until > now);
  clearTimeout(timer);
  if (ends.length) timer = setTimeout(mark, Math.min(...ends) - now);
}

let lastPress = -Infinity;

function press(event) {
  const now = performance.now();
  const repeated = now - lastPress < HOLD_MS;
  lastPress = now;
  const hold = holds.get(event.target.closest("[data-decides]"));
  if (!hold) return;
  if (now < hold.until) {
    event.preventDefault();
    event.stopPropagation();
    if (!repeated) toast(t("The page changed as you pressed, so nothing was sent."));
  }
  hold.until = now + HOLD_MS; // So that no run of presses outlasts the hold.
  mark();
}

export function guardPresses() {
  const changed = () => survey(firstPage);
  new MutationObserver(changed).observe(document.body, { subtree: true, childList: true, attributeFilter: ["open", "hidden", "class"] });
  new ResizeObserver(changed).observe(document.body);
  addEventListener("input", changed);
  addEventListener("resize", changed);
  addEventListener("scroll", () => survey(true), true);
  addEventListener("click", press, true);
  // The first page takes the place of nothing that could have been aimed at.
  addEventListener("navigated", () => requestAnimationFrame(() => setTimeout(() => (firstPage = false))), { once: true });
}
