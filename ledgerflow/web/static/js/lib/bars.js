// The bars of a chart. The element around them gives their size and colour.

import { h } from "./dom.js";

/** One for each item, the tallest at full height. `hint` gives the text that hovering over it shows. */
export function bars(items, value, hint) {
  const most = Math.max(...items.map((item) => value(item) ?? 0));
  return items.map((item) => h("span", { title: hint(item) }, value(item) > 0 && h("span", { style: { height: `${(100 * value(item)) / most}%` } })));
}
