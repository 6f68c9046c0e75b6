// Numbers in the reader's own form. They are handled as text, so no digit is ever rounded away.

import { formatLocale } from "../lib/language.js";

const MOST_PLACES = 20; // The most that every browser's Intl takes.
const grouping = (options) => new Intl.NumberFormat(formatLocale, { numberingSystem: "latn", useGrouping: "always", ...options });
const GROUPED = grouping();
const POINT = GROUPED.formatToParts(0.5).find(({ type }) => type === "decimal").value;

/** Input methods give full-width digits and marks, and keyboards lack the thin spaces and apostrophes of some locales. */
const plain = (text) => text.normalize("NFKC").trim().replaceAll("。", ".").replaceAll("−", "-").replaceAll("’", "'").replace(/\s/g, " ");

/**
 * What was typed, as "-1234.50", or null if it is not a number in the reader's form.
 * Group marks count only where that form puts them, so "1,5" is refused in English and never read as 15.
 */
export function readNumber(typed) {
  const [, sign, digits, exponent = ""] = /^([+-]?)(.*?)(e[+-]?\d{1,4})?$/i.exec(plain(typed));
  const [whole, fraction, ...rest] = digits.split(POINT);
  if (rest.length || !/^\d*$/.test(fraction ?? "") || !/\d/.test(digits)) return null;
  const value = BigInt(whole.replace(/\D/g, ""));
  if (/\D/.test(whole) && whole !== plain(GROUPED.format(value))) return null;
  return `${sign === "-" ? "-" : ""}${value}${fraction ? `.${fraction}` : ""}${exponent}`;
}

/** For a field: the reader's decimal mark, and no group marks. */
export const editableNumber = (text) => String(text).replace(".", POINT);

/** For reading: with group marks too, and the places that it has. */
export function shownNumber(text) {
  const parts = /^-?\d{1,100}(?:\.(\d+))?$/.exec(text);
  const places = parts?.[1]?.length ?? 0;
  if (!parts || places > MOST_PLACES) return editableNumber(text);
  return grouping({ minimumFractionDigits: places, maximumFractionDigits: places }).format(String(text));
}
