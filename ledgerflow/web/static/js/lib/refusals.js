// The server explains itself in English. Readers of another language get a sentence chosen by the error's code.

import { t } from "../words/refusals.js";
import { FILES } from "../words/server/files.js";
import { language } from "./language.js";

// These say all that a reader needs.
const COMPLETE = {
  already_decided: t("This request has been decided, or has changed since it was shown, so nothing was done."),
  internal_error: t("The server failed. Its log has the details."),
  key_conflict: t("This key was used before, with another input."),
  ledger_unavailable: t("The database is not available just now."),
  not_allowed: t("You are not allowed to see or do this."),
  not_found: t("This does not exist, or is not yours to see."),
  not_signed_in: t("You are not signed in, or the credential is no longer valid."),
  unknown_workflow: t("There is no workflow of this name."),
};

// These are followed by the server's own words, which name a field or a limit.
const LEADING = {
  invalid_input: t("The value was not accepted."),
  invalid_state: t("This cannot be done in the present state."),
  payload_too_large: t("The value is too large."),
};

/** A message that the server has sent as a template and its values, which may be such phrases too. */
export function phraseText(phrase) {
  if (typeof phrase === "string") return phrase;
  const { template, values } = phrase;
  const words = (language === "zh" && FILES.get(template)) || template;
  return words.replace(/\{(\w+)\}/g, (placeholder, name) => (Object.hasOwn(values, name) ? phraseText(values[name]) : placeholder));
}

/** A `detail` is in the words of the workflow's own validators, which are written for these readers. */
export function refusalText({ code, message, detail, phrase }) {
  if (detail) return t("{refusal} Details: {message}", { refusal: LEADING.invalid_input, message: detail });
  if (language === "en") return message;
  if (phrase || FILES.has(message)) return phrase ? phraseText(phrase) : FILES.get(message);
  return COMPLETE[code] ?? t("{refusal} Details: {message}", { refusal: LEADING[code] ?? t("The server refused this."), message });
}
