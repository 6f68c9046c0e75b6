// Which pages each role can use. The server decides what anyone may see; this only keeps them from dead ends.

import { may } from "./api.js";
import { h } from "./lib/dom.js";
import { linkButton, pageHead } from "./lib/widgets.js";
import { t } from "./words/access.js";

// The first that matches counts. Any other page needs `view`.
const ROLES_BY_PAGE = [
  [/^\/inbox$/, ["approve", "operate"]],
  [/^\/approvals\//, ["approve", "view", "start"]],
  [/^\/workflows\/[^/]+\/(start|batch)$/, ["start"]],
  [/^\/((runs|batches)(\/.*)?|workflows)?$/, ["view", "start"]],
];

export const mayOpen = (path) => (ROLES_BY_PAGE.find(([pattern]) => pattern.test(path))?.[1] ?? ["view"]).some(may);
export const homePath = () => (may("approve") && !may("view") ? "/inbox" : "/");

export function closedPage() {
  const home = homePath() === "/inbox" ? linkButton(t("Go to your inbox"), "/inbox", "inbox") : linkButton(t("Go to the runs"), "/", "list");
  return h(".page.narrow", pageHead(t("Your roles do not include this page"), t("If you need it, ask an administrator.")), h(".row", home));
}

/** From now until `signal`, a link to a page that this person cannot use becomes plain text, and such a button goes. */
export function disarmLinks(root, signal) {
  if (may("admin")) return;
  const observer = new MutationObserver((changes) => {
    for (const target of new Set(changes.map((change) => change.target))) {
      for (const link of target.querySelectorAll("a[href^='/']:not([href^='/api/'])")) {
        if (mayOpen(link.pathname)) continue;
        if (link.matches(".button, nav a")) link.remove();
        else link.removeAttribute("href");
      }
    }
  });
  observer.observe(root, { childList: true, subtree: true });
  signal.addEventListener("abort", () => observer.disconnect());
}
