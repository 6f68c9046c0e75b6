// What differs between two values, as the server lists it: each change has a `path`, and a `before`, an `after` or both.

import { h } from "../lib/dom.js";
import { wordLocale } from "../lib/language.js";
import { t } from "../words/forms.js";
import { keyLabel, resolve } from "./schema.js";
import { paged, showValue } from "./value.js";

const FEW = 8;
const LEAST_PROSE = 24; // Characters. Shorter text is shown whole, before and after.
const MOST_PROSE = 20_000;
const MOST_COMPARISONS = 1_000_000;
const WORDS = new Intl.Segmenter(wordLocale, { granularity: "word" });

export function showChanges(changes, root) {
  return paged(changes, (some) => h("dl.fields.changes", some.map((change) => showChange(change, root))), FEW);
}

function showChange({ path, ...sides }, root) {
  let schema = resolve(root, root);
  const names = path.map((key) => {
    const name = typeof key === "number" ? t("Item {n}", { n: key + 1 }) : keyLabel(key, schema);
    schema = resolve(typeof key === "number" ? schema.items : (schema.properties?.[key] ?? schema.additionalProperties), root);
    return name;
  });
  const isProse = !schema.format && !schema.choices && [sides.before, sides.after].every((text) => typeof text === "string" && text.length >= LEAST_PROSE && text.length <= MOST_PROSE);
  const side = (name, mark) => name in sides && mark(showValue(sides[name], schema, root));
  const arrow = "before" in sides && "after" in sides && h("span.muted", { "aria-hidden": "true" }, "→");
  return [
    h("dt", names.join(" › ") || t("Value")),
    isProse ? h("dd", h(".text.long", { tabindex: 0 }, markWords(sides.before, sides.after))) : h("dd.row", side("before", removed), arrow, side("after", added)),
  ];
}

const removed = (part) => h("del", h("span.unseen", t("Before:"), " "), part);
const added = (part) => h("ins", h("span.unseen", t("Now:"), " "), part);

/** One text, with the words that went struck out and those that came marked. */
function markWords(before, after) {
  const [old, now] = [before, after].map((text) => [...WORDS.segment(text)].map(({ segment }) => segment));
  const shown = [];
  let [from, to] = [0, 0];
  for (const [i, j] of [...sharedWords(old, now), [old.length, now.length]]) {
    shown.push(i > from && removed(old.slice(from, i).join("")), j > to && added(now.slice(to, j).join("")), old[i]);
    [from, to] = [i + 1, j + 1];
  }
  return shown;
}

/** The places, in each list, of the words of a longest common subsequence. Of a long middle that differs, none. */
function sharedWords(old, now) {
  const shorter = Math.min(old.length, now.length);
  let head = 0, tail = 0;
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const [a, b] = [old, now].map((words) => words.slice(head, words.length - tail));
  const middle = a.length * b.length > MOST_COMPARISONS ? [] : commonPlaces(a, b);
  return [
    ...Array.from({ length: head }, (_, at) => [at, at]),
    ...middle.filter(([i], at) => a[i].trim() || middle[at - 1]?.[0] === i - 1 || middle[at + 1]?.[0] === i + 1).map(([i, j]) => [head + i, head + j]),
    ...Array.from({ length: tail }, (_, at) => [old.length - tail + at, now.length - tail + at]),
  ];
}

function commonPlaces(a, b) {
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) longest[i][j] = a[i] === b[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
  }
  const places = [];
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) places.push([i++, j++]);
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return places;
}
