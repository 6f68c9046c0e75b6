// The audit trail in words.

import { get } from "../api.js";
import { h } from "../lib/dom.js";
import { clockTime, sentence } from "../lib/format.js";
import { button } from "../lib/widgets.js";

const PAGE = 100;

const WORDS = {
  "node.succeeded": "Done",
  "node.waiting_human": "Asked a person",
  "node.in_doubt": "Outcome in doubt",
  "node.unknown": "Outcome unknown",
  "node.resolved": "Settled",
  "route.chosen": "Chose a branch",
  "loop.round": "Began a round",
  "loop.judged": "Checked the condition",
};

function line({ at, type, path, attempt, data }, withPath) {
  const what = WORDS[type] ?? sentence(type.replace(/^(node|approval)\./, "").replace(".", " "));
  const note = data.error?.message ?? data.message ?? data.comment ?? data.note ?? data.case;
  return h(
    "li",
    clockTime(at),
    h("div", withPath && path && [h("b", path), " · "], what, data.by && ` by ${data.by}`, attempt > 1 && h("span.muted", ` · attempt ${attempt}`), note && h("p.muted.text", note)),
  );
}

export const eventList = (events, withPath = false) => h("ol.history", events.map((event) => line(event, withPath)));

/** One page of a run's events; the latest, unless `after` is given. */
export async function historyPage(view, after, turn) {
  const latest = Math.max(0, view.run.last_event - PAGE);
  const from = after ?? latest;
  const { events } = await get(`${view.path}/events`, { after: from, limit: PAGE });
  const draw = () =>
    h(
      ".stack",
      from > 0 && h(".row", button("Earlier", () => turn(Math.max(0, from - PAGE)), { look: "quiet", symbol: "left" })),
      eventList(events, true),
      from < latest && h(".row", button("Later", () => turn(from + PAGE < latest ? from + PAGE : null), { look: "quiet", symbol: "right" })),
    );
  return [[from, events.length, from < latest], draw];
}
