import { get, may, withQuery, workflowPath } from "../api.js";
import { h } from "../lib/dom.js";
import { empty, linkButton, pageHead } from "../lib/widgets.js";

export async function workflowsPage() {
  const { workflows } = await get("/workflows");
  const card = ({ name, description }) =>
    h(
      "article.card.stack.workflow",
      h("h2", h("a", { href: workflowPath(name) }, name)),
      h("p.muted", description || "No description."),
      h(
        ".row",
        may("start") && linkButton("Start", `${workflowPath(name)}/start`, "play"),
        linkButton("Runs", withQuery("/runs", { workflow: name }), "list", "quiet"),
        linkButton("Statistics", workflowPath(name), "columns", "quiet"),
      ),
    );
  const none = empty("flow", "No workflows yet", "A workflow appears here once a worker that has it has started.");
  return h(".page", pageHead("Workflows", "What can be run here."), workflows.length ? h(".cards", workflows.map(card)) : h(".card", none));
}
