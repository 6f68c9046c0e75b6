// A way into the items of a fan-out, one page at a time.

import { get } from "../api.js";
import { h, update } from "../lib/dom.js";
import { statusIcon, statusText } from "../lib/vocabulary.js";
import { button, labelled, select } from "../lib/widgets.js";
import { itemProgress } from "./chart-parts.js";
import { itemScope } from "./rounds.js";

const PAGE = 60;
const FILTERS = ["failed", "waiting_human", "unknown", "running"];

export function itemBrowser(view, path) {
  let offset = 0;
  const turn = (to) => ((offset = to), view.onchange());
  const filter = select([["", "All items"], ...FILTERS.map((status) => [status, statusText(status)])], { onchange: () => turn(0) });
  const number = h("input", { type: "number", min: 0, step: 1, required: true, placeholder: "Number, then Enter" });
  const [progress, list] = [h(".stack.tight"), h(".stack")];

  async function open(event) {
    event.preventDefault();
    const index = number.valueAsNumber;
    const { nodes } = await get(`${view.path}/nodes`, { scope: itemScope(path, index) });
    nodes.length ? view.select(nodes.at(-1).path) : view.showItem(path, index);
  }

  const item = ({ index, status, path: latest, error }) => {
    const label = `Item ${index}: ${statusText(status)}`;
    const attributes = { type: "button", "data-status": status, "data-key": `item ${index}`, "aria-label": label, title: error?.message ?? label };
    return h("button", { ...attributes, onclick: () => view.select(latest) }, statusIcon(status), String(index));
  };

  async function refresh({ details }) {
    number.max = details.count - 1;
    update(progress, details, () => itemProgress(details));
    const { items, next_offset: next } = await get(`${view.path}/items`, { path, status: filter.value, offset, limit: PAGE });
    update(list, [items, next, offset], () => [
      items.length ? h(".items", items.map(item)) : h("p.muted", "No items match."),
      h(
        ".row",
        offset > 0 && button("Previous", () => turn(Math.max(0, offset - PAGE)), { look: "quiet", symbol: "left" }),
        next != null && button("Next", () => turn(next), { look: "quiet", symbol: "right" }),
      ),
    ]);
  }

  const choices = h(".filters", labelled("Show", filter), h("form", { onsubmit: open }, labelled("Go to item", number)));
  return { path, refresh, element: h("section", h("h3", "Items"), progress, choices, list) };
}
