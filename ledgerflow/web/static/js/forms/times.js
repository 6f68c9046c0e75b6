// Dates, times and durations: their editors, and how they read.

import { h } from "../lib/dom.js";
import { formatLocale } from "../lib/language.js";
import { select } from "../lib/widgets.js";
import { t } from "../words/forms.js";
import { Misfit, control } from "./control.js";
import { checkedNumber } from "./inputs.js";
import { editableNumber } from "./numbers.js";
import { constraints } from "./schema.js";

const SHAPES = {
  date: /^\d{4}-\d\d-\d\d$/,
  time: /^\d\d:\d\d(:\d\d(\.\d+)?)?$/,
  "date-time": /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?$/,
  duration: /^P(?:(\d+)Y)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?$/,
};
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const hasZone = (text) => /(Z|[+-]\d\d:\d\d)$/.test(text);

/** The editor for this schema, if it is of a time and its controls can show `value`. */
export function timeEditor(schema, value) {
  const needsZone = schema.format === "time" && constraints(schema).tz_constraint === "aware";
  if (!Object.hasOwn(SHAPES, schema.format) || needsZone || (value != null && !SHAPES[schema.format].test(value))) return null;
  return { date: dateInput, time: clockInput, "date-time": momentInput, duration: durationInput }[schema.format];
}

function picker(type, shown, incomplete, { interpret = (text) => text, ...options }) {
  const max = { date: "9999-12-31", "datetime-local": "9999-12-31T23:59" }[type]; // Or the year takes six digits.
  const input = h("input", { type, max, step: /:\d\d:\d\d$/.test(shown) && 1, value: shown });
  const complete = (text) => {
    if (input.validity.badInput) throw new Misfit(incomplete);
    return withinBounds(interpret(text), options.schema);
  };
  return control(input, { ...options, interpret: complete });
}

function withinBounds(text, schema) {
  const { gt, ge, lt, le } = constraints(schema);
  const place = (time) => Date.parse(schema.format === "time" ? `2000-01-01T${time}` : time);
  const named = (bound) => ({ limit: shownTime(bound, schema) ?? bound });
  if (place(text) <= place(gt)) throw new Misfit(t("It has to be after {limit}.", named(gt)));
  if (place(text) < place(ge)) throw new Misfit(t("It cannot be before {limit}.", named(ge)));
  if (place(text) >= place(lt)) throw new Misfit(t("It has to be before {limit}.", named(lt)));
  if (place(text) > place(le)) throw new Misfit(t("It cannot be after {limit}.", named(le)));
  return text;
}

/** Without fractions of a second, and without seconds if they are zero. */
const brief = (text) => text.replace(/\.\d+$/, "").replace(/(:\d\d):00$/, "$1");
const withSeconds = (text) => (/:\d\d:\d\d/.test(text) ? text : `${text}:00`);
const wallClock = (date) => new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

const dateInput = (schema, value, saved) => picker("date", value ?? "", t("Enter a whole date."), { schema, value, saved });
const clockInput = (schema, value, saved) => picker("time", brief(value ?? ""), t("Enter a whole time."), { schema, value, saved, interpret: withSeconds });

/** A moment is typed in the reader's time zone and sent with its offset. One that had no zone gets none. */
function momentInput(schema, value, saved) {
  const zoned = value == null ? constraints(schema).tz_constraint !== "naive" : hasZone(value);
  const shown = value == null ? "" : brief(zoned ? wallClock(new Date(value)) : value);
  const note = zoned && h("p.muted.small", t("In your time zone, {zone}.", { zone: Intl.DateTimeFormat().resolvedOptions().timeZone }));
  const interpret = (text) => (zoned ? withOffset(withSeconds(text)) : withSeconds(text));
  return picker("datetime-local", shown, t("Enter both the date and the time."), { schema, value, saved, note, interpret });
}

function withOffset(local) {
  const date = new Date(local);
  if (!local.startsWith(wallClock(date).slice(0, 16))) throw new Misfit(t("The clocks skip this time in your time zone. Choose another."));
  const ahead = -Math.round(date.getTimezoneOffset());
  const [hours, minutes] = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60].map((part) => String(part).padStart(2, "0"));
  return `${local}${ahead < 0 ? "-" : "+"}${hours}:${minutes}`;
}

/** As [amount, seconds in its unit], in the largest unit that leaves it whole. */
function inUnits(text) {
  const sizes = [365 * DAY, DAY, HOUR, MINUTE, 1];
  const seconds = SHAPES.duration.exec(text).slice(1).reduce((sum, part = 0, index) => sum + part * sizes[index], 0);
  const unit = [DAY, HOUR, MINUTE].find((size) => seconds % size === 0) ?? 1;
  return [seconds / unit, unit];
}

function durationInput(schema, value, saved) {
  const [amount, size] = value == null ? ["", HOUR] : inUnits(value);
  const units = [[1, t("seconds")], [MINUTE, t("minutes")], [HOUR, t("hours")], [DAY, t("days")]];
  const unit = select(units, { "aria-label": t("Unit"), value: String(saved?.unit ?? size) });
  const input = h("input.numeric", { inputmode: "decimal", autocomplete: "off", value: editableNumber(amount) });
  const interpret = (typed) => {
    const seconds = checkedNumber(typed, false) * unit.value;
    return `${seconds < 0 ? "-" : ""}PT${+Math.abs(seconds).toFixed(6)}S`;
  };
  const editor = control(input, { schema, saved: saved?.amount, interpret });
  input.after(unit);
  editor.element.classList.add("with-unit");
  const read = (partial) => {
    const given = editor.read(partial);
    return given && value != null && given === `PT${amount * size}S` ? value : given;
  };
  return { ...editor, read, save: () => ({ amount: editor.save(), unit: unit.value }) };
}

/** A date, a moment or a duration in the reader's form, or null if `text` is none of these. */
export function shownTime(text, { format }) {
  if (!Object.hasOwn(SHAPES, format) || format === "time" || !SHAPES[format].test(text)) return null;
  if (format === "duration") {
    const [amount, size] = inUnits(text);
    return amount.toLocaleString(formatLocale, { style: "unit", unitDisplay: "long", maximumFractionDigits: 6, unit: { 1: "second", [MINUTE]: "minute", [HOUR]: "hour", [DAY]: "day" }[size] });
  }
  const zoned = hasZone(text);
  const date = new Date(zoned || format === "date" ? text : `${text}Z`);
  if (Number.isNaN(date.getTime())) return null;
  const timeStyle = format === "date" ? undefined : zoned ? "long" : "medium";
  return date.toLocaleString(formatLocale, { dateStyle: "medium", timeStyle, timeZone: zoned ? undefined : "UTC" });
}
