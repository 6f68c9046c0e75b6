// Says, above every page, when the server, its database or the engine's processes are not there.
//
// Any call that finds the server or the database away raises the event `unavailable`. From then on this asks often,
// and raises `recovered` once it gets an answer, at which the pages load again.

import { get, session } from "./api.js";
import { h, update } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { keepFresh } from "./lib/refresh.js";
import { t } from "./words/shell.js";

const WHEN_WELL_MS = 10_000, WHEN_UNWELL_SECONDS = 2, PATIENCE_MS = 12_000;

// The gravest first.
const TROUBLES = {
  server: [t("The server cannot be reached."), t("This page will catch up by itself when it is back.")],
  database: [t("The database is not available."), t("This page will catch up by itself when it is back.")],
  worker: [t("No worker is running."), t("Runs will not go on until one starts.")],
  orchestrator: [t("No orchestrator is running."), t("Runs will not go on until one starts.")],
  beat: [t("The beat process is not running."), t("Timeouts, schedules and notifications wait until it starts.")],
};

export const healthBanner = h(".health", { "aria-live": "polite" });
let inDoubt = false, askedAt = -Infinity, recoveredAt = -Infinity;

export function showTrouble(troubles) {
  const trouble = Object.keys(TROUBLES).find((name) => troubles.includes(name));
  const [what, consequence] = TROUBLES[trouble] ?? [];
  healthBanner.dataset.trouble = trouble ?? "";
  update(healthBanner, [trouble], () => trouble && h("p", icon("alert"), h("span", h("strong", what), " ", consequence)));
}

export async function checkHealth() {
  askedAt = performance.now();
  let missing = [];
  try {
    ({ missing } = await get("/status", {}, AbortSignal.timeout(PATIENCE_MS)));
  } catch (error) {
    if (error.isOutage) return showTrouble([error.code === "ledger_unavailable" ? "database" : "server"]);
  }
  const wasOut = ["server", "database"].includes(healthBanner.dataset.trouble);
  if (wasOut) recoveredAt = askedAt;
  // No process could renew its lease while the database was away.
  showTrouble(askedAt - recoveredAt < WHEN_WELL_MS ? [] : missing);
  if (!inDoubt) return;
  inDoubt = false;
  dispatchEvent(new Event("recovered"));
}

export function watchHealth() {
  addEventListener("unavailable", () => (inDoubt = true));
  const isDue = () => inDoubt || (session.name && performance.now() - askedAt > WHEN_WELL_MS);
  keepFresh(() => isDue() && checkHealth(), WHEN_UNWELL_SECONDS, new AbortController().signal);
}
