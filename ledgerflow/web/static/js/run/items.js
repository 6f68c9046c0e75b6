// A way into the items of a fan-out, one page at a time.

import { get } from "../api.js";
import { h, update } from "../lib/dom.js";
import { statusIcon, statusText } from "../lib/vocabulary.js";
import { button, labelled, select } from "../lib/widgets.js";
import { t } from "../words/node.js";
import { MAX_GROUP_CARDS, groupItem } from "./attention.js";
import { itemProgress } from "./chart-parts.js";
import { itemScope } from "./rounds.js";

const PAGE = 60;
const FILTERS = ["failed", "waiting_human", "unknown", "running", "skipped", "cancelled"];

export function itemBrowser(view, path, can) {
  let offset = 0;
  const turn = (to) => ((offset = to), view.onchange());
  const filter = select([["", t("All items")], ...FILTERS.map((status) => [status, statusText(status)])], { onchange: () => turn(0) });
  const number = h("input", { type: "number", min: 0, step: 1, required: true, placeholder: t("Number, then Enter") });
  const [progress, causes, list] = [h(".stack.tight"), h(".stack"), h(".stack")];

  async function open(event) {
    event.preventDefault();
    const index = number.valueAsNumber;
    const { nodes } = await get(`${view.path}/nodes`, { scope: itemScope(path, index) });
    nodes.length ? view.select(nodes.at(-1).path) : view.showItem(path, index);
  }

  const item = ({ index, status, path: latest, error }) => {
    const label = t("Item {index}: {status}", { index: String(index), status: statusText(status) });
    const attributes = { type: "button", "data-status": status, "data-key": `item ${index}`, "aria-label": label, title: error?.message.slice(0, 300) ?? label };
    return h("button", { ...attributes, onclick: () => view.select(latest) }, statusIcon(status), String(index));
  };

  async function refresh({ details }) {
    number.max = details.count - 1;
    update(progress, details, () => itemProgress(details));
    const withoutCards = view.failures.slice(MAX_GROUP_CARDS).filter((group) => group.path === path);
    update(causes, withoutCards, () => withoutCards.map((group) => groupItem(group, can, (first) => view.select(first)).draw()));
    const { items, next_offset: next } = await get(`${view.path}/items`, { path, status: filter.value, offset, limit: PAGE });
    update(list, [items, next, offset], () => [
      items.length ? h(".items", items.map(item)) : h("p.muted", t("No items match.")),
      h(
        ".row",
        offset > 0 && button(t("Previous"), () => turn(Math.max(0, offset - PAGE)), { look: "quiet", symbol: "left" }),
        next != null && button(t("Next"), () => turn(next), { look: "quiet", symbol: "right" }),
      ),
    ]);
  }

  const choices = h(".filters", labelled(t("Show"), filter), h("form", { onsubmit: open }, labelled(t("Go to item"), number)));
  return { path, refresh, element: h("section", h("h3", t("Items")), progress, causes, choices, list) };
}
