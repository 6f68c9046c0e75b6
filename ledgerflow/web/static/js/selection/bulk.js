// Retrying or cancelling every run that the filters select: count, ask, show progress, and say what was left.

import { post, runPath, withQuery } from "../api.js";
import { fill, h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { dialog, meter, notice } from "../lib/widgets.js";
import { t } from "../words/runs.js";

const RUNS_AT_ONCE = 2000;

const ACTIONS = {
  retry: {
    question: (n) => t("Retry {n} run?|Retry {n} runs?", { n }),
    effect: t("Each goes on from where it failed, behind all other work. Results so far are kept."),
    confirm: t("Retry them"),
    done: (n) => t("Retried {n} run.|Retried {n} runs.", { n }),
    nothing: t("None of these runs can be retried."),
  },
  cancel: {
    question: (n) => t("Cancel {n} run?|Cancel {n} runs?", { n }),
    effect: t("Nothing more starts, except clean-up. What has been done stays done, and they cannot be resumed."),
    confirm: t("Cancel them"),
    done: (n) => t("Cancelled {n} run.|Cancelled {n} runs.", { n }),
    nothing: t("None of these runs can be cancelled."),
  },
};

const WHY_LEFT = {
  unknown_outcome: t("An action's outcome is unknown, and only a person can settle that"),
  not_failed: t("Not failed"),
  ended: t("Already ended"),
  already_cancelling: t("Already being cancelled"),
  changed: t("Changed since the count"),
  rolled_back: t("Rolled back"),
  rolling_back: t("Being rolled back"),
  input_refused: t("The input was refused, so it never began"),
  forked: t("A fork, or the run that it came from, has gone on"),
  locked: t("Locked by another transaction; try again"),
};

function leftList(left) {
  const line = ({ code, count, example, message }) =>
    h("li", t("{n} left: {why}. For example, {run}", { n: count, why: WHY_LEFT[code] ?? message.replace(/\.$/, ""), run: h("a", { href: runPath(example) }, shortId(example)) }));
  return left.length > 0 && h("ul.left", left.map(line));
}

/** `described` shows the filters, and `report` gets an element that says how it went. */
export async function askForAll(action, filters, described, report) {
  const words = ACTIONS[action];
  const send = (body) => post(withQuery(`/runs/${action}`, filters), body);
  const { eligible, shown, left: expected } = await send({ dry_run: true });
  if (!eligible) return report(notice("waiting", words.nothing, leftList(expected)));
  const progress = h(".stack", { role: "status" });
  const left = new Map();
  let done = 0, cursor = null, finished = false;

  function take(part) {
    done += part.done;
    for (const one of part.left) left.set(one.code, { ...one, count: one.count + (left.get(one.code)?.count ?? 0) });
    [cursor, finished] = [part.next_cursor, !part.next_cursor];
  }

  // Closing the dialog stops it. After an error, the same button goes on from where it was.
  async function submit() {
    try {
      while (!finished && progress.isConnected) {
        fill(progress, meter({ running: done / eligible }), h("p.muted", t("{done} of {total} done. Go back to stop.", { done, total: eligible })));
        take(await send({ shown, cursor, limit: RUNS_AT_ONCE }));
      }
    } finally {
      const stopped = !finished && h("p", t("It was stopped before the end. The other runs are as they were."));
      report(notice(finished ? "completed" : "waiting", words.done(done), stopped, leftList([...left.values()])));
    }
  }

  const details = [described, leftList(expected), progress];
  dialog({ danger: action === "cancel", title: words.question(eligible), text: words.effect, details, confirm: words.confirm, submit });
}
