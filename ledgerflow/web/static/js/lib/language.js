// The reader's language. Phrases are written in English where they are used, and each area of the workbench has a
// catalogue in words/ with their Chinese:
//
//   import { t } from "../words/inbox.js";
//   t("Decided by {name}", { name })
//   t("{n} request|{n} requests", { n })     `n` chooses the singular or the plural

const preferred = navigator.languages.find((tag) => /^(en|zh)\b/i.test(tag)) ?? "en";

export const language = preferred.slice(0, 2).toLowerCase();

/** For what Intl spells out in words, such as units. It matches the catalogues. */
export const wordLocale = language === "zh" ? "zh-CN" : preferred;

/** For dates and numbers, which keep the reader's form even if there is no catalogue in their language. */
export const formatLocale = navigator.language;

const PLURALS = new Intl.PluralRules(wordLocale);
const NUMBERS = new Intl.NumberFormat(formatLocale);

/** Makes an area's `t(phrase, values)`. It gives a string, or a list of children for `h` if a value is an element. */
export function catalogue(chinese) {
  return (phrase, values = {}) => {
    const [one, other = one] = ((language === "zh" && chinese[phrase]) || phrase).split("|");
    const form = PLURALS.select(values.n) === "one" ? one : other;
    const parts = form.split(/\{(\w+)\}/).map((part, index) => (index % 2 ? shown(values[part]) : part));
    return parts.flat(Infinity).some((part) => part instanceof Node) ? parts : parts.flat(Infinity).join("");
  };
}

const shown = (value) => (typeof value === "number" ? NUMBERS.format(value) : (value ?? ""));
