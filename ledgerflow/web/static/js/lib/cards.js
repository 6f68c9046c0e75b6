// A list of cards with buttons that can be refreshed at any moment, and in which no card takes another's place.
// New cards join the end. One that has closed leaves a receipt of its own height, until no card is open.

import { t } from "../words/review.js";
import { h } from "./dom.js";
import { statusIcon } from "./vocabulary.js";
import { button } from "./widgets.js";

const LINGER_MS = 3000;
export const GONE = t("This is no longer waiting for you.");

/**
 * `make(item, close)` gives a card: `{element, title, refresh(item), isSending(), outlive()}`. The card calls `close(text)` once it
 * is decided, or `close(text, "cancelled")` if it came too late. The last two are optional: a card counts as open while
 * `isSending`, and `outlive` returns true to stay on show although its item has gone.
 * Receipts for what was closed elsewhere are cleared when there are over `maxReceipts`, or they would pile up unattended.
 */
export function cardList(make, maxReceipts) {
  const element = h(".stack");
  const places = new Map();
  const clearButton = button(t("Clear finished"), () => remove((place) => !place.open), { look: "quiet clear" });
  let sweep = null;

  function add(item) {
    const place = { item, open: true, element: h(".place") };
    place.card = make(item, (text, status = "succeeded") => (close(place, status, text), settle()));
    place.element.append(place.card.element);
    const earlier = places.get(item.id);
    earlier ? earlier.element.replaceWith(place.element) : element.append(place.element);
    places.set(item.id, place);
  }

  function close(place, status, text) {
    if (place.receipt && status !== "succeeded") return;
    const focused = place.element.contains(document.activeElement);
    keepHeight(place);
    const words = h(".stack.tight", h("strong", statusIcon(status), " ", text), h("span.muted.small", place.card.title));
    Object.assign(place, { open: false, decided: status === "succeeded", receipt: h(".receipt", { tabindex: -1, role: "status", "data-status": status }, words) });
    place.element.replaceChildren(place.receipt);
    if (focused) place.receipt.focus({ preventScroll: true }); // Not on another button, and Tab goes on from here.
  }

  function keepHeight({ element }) {
    element.style.minHeight = `${element.getBoundingClientRect().height}px`;
  }

  function remove(test) {
    for (const [id, place] of places) {
      if (!test(place)) continue;
      place.element.remove();
      places.delete(id);
    }
    settle();
  }

  function settle() {
    const all = [...places.values()];
    const onlyReceipts = all.length > 0 && all.every((place) => place.receipt);
    clearButton.classList.toggle("unneeded", onlyReceipts || all.every((place) => place.open));
    if (onlyReceipts) return void (sweep ??= setTimeout(sweepUnlessPointedAt, LINGER_MS));
    clearTimeout(sweep);
    sweep = null;
  }

  /** The next card can take seconds to come, and must not appear under a pointer that rests where it last pressed. */
  function sweepUnlessPointedAt() {
    sweep = null;
    element.matches(":hover") ? settle() : remove(() => true);
  }

  /** `mayBeOpen(item)` is for a list that was cut short, from which an item can be missing and still be open. */
  function show(items, mayBeOpen = () => false) {
    const listed = new Set(items.map((item) => item.id));
    for (const [id, place] of places) {
      if (listed.has(id) || place.receipt || place.card.isSending?.() || mayBeOpen(place.item)) continue;
      keepHeight(place);
      place.open = false;
      if (!place.card.outlive?.()) close(place, "cancelled", GONE);
    }
    for (const item of items) {
      const place = places.get(item.id);
      if (place?.decided) continue; // The list was read before the decision.
      if (!place || place.receipt) add(item);
      Object.assign(places.get(item.id), { item, open: true }).card.refresh(item);
    }
    const closedElsewhere = (place) => place.receipt && !place.decided;
    const tooMany = [...places.values()].filter(closedElsewhere).length > maxReceipts;
    remove((place) => tooMany && closedElsewhere(place));
  }

  return { element, clearButton, show };
}
