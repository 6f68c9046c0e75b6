// The server's time. Every timestamp comes from there, so the browser's own clock, which may be off, is not compared with one.

const HEADER_STEP_MS = 1000; // A `Date` header has whole seconds, and a server renews it about once a second.
let ahead = 0;

export const now = () => Date.now() + ahead;

/** Correct the clock by the least amount that agrees with the reply to a request that was sent at `sentAt`. */
export function setClock(response, sentAt) {
  const stamped = Date.parse(response.headers.get("Date"));
  if (stamped) ahead = Math.min(Math.max(ahead, stamped - Date.now()), stamped + 2 * HEADER_STEP_MS - sentAt);
}
