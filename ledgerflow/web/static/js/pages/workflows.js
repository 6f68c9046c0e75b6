import { get, may, withQuery, workflowPath } from "../api.js";
import { h } from "../lib/dom.js";
import { empty, linkButton, pageHead } from "../lib/widgets.js";
import { pausedTags } from "../run/holds.js";
import { t } from "../words/stats.js";

export const unserved = ({ served }) => !served && h("span.tag.warn", t("No worker serves it"));

export async function workflowsPage() {
  const [{ workflows }, pausedTag] = await Promise.all([get("/workflows"), pausedTags()]);
  const card = ({ name, description, served }) =>
    h(
      "article.card.stack.workflow",
      h(".row", h("h2", h("a", { href: workflowPath(name) }, name)), unserved({ served }), pausedTag(name)),
      h("p.muted", description || t("No description.")),
      h(
        ".row",
        may("start") && linkButton(t("Start"), `${workflowPath(name)}/start`, "play"),
        may("start") && linkButton(t("From a file"), `${workflowPath(name)}/batch`, "layers", "quiet"),
        linkButton(t("Runs"), withQuery("/runs", { workflow: name }), "list", "quiet"),
        linkButton(t("Statistics"), workflowPath(name), "columns", "quiet"),
      ),
    );
  const none = empty("flow", t("No workflows yet"), t("A workflow appears here once a worker that has it has started."));
  return h(".page", pageHead(t("Workflows"), t("What can be run here.")), workflows.length ? h(".cards", workflows.map(card)) : h(".card", none));
}
