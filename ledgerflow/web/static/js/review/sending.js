// Sends one person's decision on one request, and finds out what became of it if the reply does not say.

import { get, post, session } from "../api.js";
import { refusalText } from "../lib/refusals.js";
import { t } from "../words/review.js";

const POLL_MS = 1000;
const RECORDED_AS = { approve: ["approved", "edited"], reject: ["rejected"], decline: ["rejected"], answer: ["answered"] };

/** The same in the API and in the address bar. */
export const requestPath = (id) => `/approvals/${encodeURIComponent(id)}`;

/** No reply, or a failure of the server or a proxy: the request may have been carried out all the same. */
export const isUnanswered = (error) => error.status === 0 || error.status >= 500;

/** `onwait` is told why the person has to wait: "checking", "finding_out", or null. `isWanted` is false once they have left. */
export function sender(id, onwait, isWanted) {
  const readOutcome = () => get(`${requestPath(id)}/outcome`);
  let unconfirmed = null; // The kinds of response that would show that a decision with no reply arrived after all.
  let lastRefusal = 0; // Its `seq`, so that it is not taken for the verdict on a later value.

  /** Resolves to true once the decision is recorded, or to false if the page was left. Throws if it was not recorded. */
  async function send(verb, body, hasVoted) {
    const kinds = RECORDED_AS[verb].filter((kind) => !(hasVoted && kind === "approved"));
    let reply;
    try {
      reply = await post(`${requestPath(id)}/${verb}`, body);
    } catch (error) {
      if (isUnanswered(error)) return awaitVerdict((unconfirmed = kinds), "finding_out");
      if (error.code === "already_decided" && String(unconfirmed) === String(kinds) && (await arrivedLate())) return true;
      if (error.code === "invalid_input") lastRefusal = refusalIn(await readOutcome().catch(() => null))?.seq ?? lastRefusal;
      throw error;
    }
    return reply.acceptance !== "checking" || awaitVerdict(kinds, "checking");
  }

  async function awaitVerdict(kinds, why) {
    try {
      for (onwait(why); isWanted(); await new Promise((resume) => setTimeout(resume, POLL_MS))) {
        const outcome = await readOutcome().catch((error) => (isUnanswered(error) ? null : Promise.reject(error)));
        if (!outcome) continue;
        if (isRecorded(outcome, kinds)) return true;
        const refusal = refusalIn(outcome);
        if (refusal?.seq > lastRefusal) {
          lastRefusal = refusal.seq;
          throw new Error(refusalText({ code: "invalid_input", message: refusal.text, detail: refusal.detail }));
        }
        if (outcome.status !== "checking") throw new Error(t("Your decision did not arrive, so nothing was recorded."));
        onwait("checking");
      }
      return false;
    } finally {
      onwait(null);
    }
  }

  /** A decision that seemed lost may only have been slow. */
  async function arrivedLate() {
    return Boolean(unconfirmed) && isRecorded(await readOutcome().catch(() => null), unconfirmed);
  }

  return { send, arrivedLate };
}

const isRecorded = (outcome, kinds) => Boolean(outcome?.responses.some(({ kind, by }) => by === session.name && kinds.includes(kind)));

/** The refusal of the last value that this person handed in, if that was refused. */
function refusalIn(outcome) {
  const responses = outcome?.responses ?? [];
  const offered = responses.findLastIndex(({ kind, by }) => kind === "offered" && by === session.name);
  return offered >= 0 && responses[offered + 1]?.kind === "refused" ? responses[offered + 1] : null;
}
