// Signs in, then draws the frame and hands over to the router.

import { disarmLinks, homePath } from "./access.js";
import { get, may, remove, session } from "./api.js";
import { checkHealth, healthBanner, showTrouble, watchHealth } from "./health.js";
import { fill, h } from "./lib/dom.js";
import { discardDrafts } from "./lib/drafts.js";
import { icon } from "./lib/icons.js";
import { wordLocale } from "./lib/language.js";
import { keepFresh } from "./lib/refresh.js";
import { guardPresses } from "./lib/steady.js";
import { iconButton } from "./lib/widgets.js";
import { batchPage, newBatchPage } from "./pages/batch.js";
import { inboxPage, inboxSize, loadInbox } from "./pages/inbox.js";
import { requestPage } from "./pages/request.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { askWhoNextTime, signInPage, takeRefusal } from "./pages/sign-in.js";
import { spendPage } from "./pages/spend.js";
import { startPage } from "./pages/start.js";
import { workflowPage } from "./pages/workflow.js";
import { workflowsPage } from "./pages/workflows.js";
import { startRouter, stopRouter } from "./router.js";
import { t } from "./words/shell.js";

const ROUTES = [
  [/^\/(?:runs\/?)?$/, runsPage],
  [/^\/runs\/([^/]+)$/, runPage],
  [/^\/inbox$/, inboxPage],
  [/^\/approvals\/([^/]+)$/, requestPage],
  [/^\/spend$/, spendPage],
  [/^\/workflows$/, workflowsPage],
  [/^\/workflows\/([^/]+)$/, workflowPage],
  [/^\/workflows\/([^/]+)\/start$/, startPage],
  [/^\/workflows\/([^/]+)\/batch$/, newBatchPage],
  [/^\/batches\/([^/]+)$/, batchPage],
];

const root = document.documentElement;
const frame = h("div");
let signedIn;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

const brand = (href) => h("a.brand", { href }, h("img", { src: "/static/logo.svg", alt: "", width: 26, height: 26 }), "ledgerflow");

function navigation(signal) {
  const waiting = h("span.count");
  const links = [
    h("a", { href: "/runs" }, icon("list"), t("Runs")),
    h("a", { href: "/inbox" }, icon("inbox"), t("Inbox"), waiting),
    h("a", { href: "/workflows" }, icon("flow"), t("Workflows")),
    h("a", { href: "/spend" }, icon("coins"), t("Spend")),
  ];
  const markCurrent = () => {
    const first = location.pathname.split("/")[1] || "runs";
    const section = { approvals: "/inbox", batches: "/workflows" }[first] ?? `/${first}`;
    for (const link of links) link.ariaCurrent = link.pathname === section ? "page" : null;
  };
  addEventListener("navigated", markCurrent, { signal });
  if (may("approve") || may("operate")) {
    const recount = keepFresh(async () => (waiting.textContent = inboxSize(await loadInbox())), 30, signal);
    for (const type of ["navigated", "inboxchanged"]) addEventListener(type, recount, { signal });
  }
  return h("nav", { "aria-label": t("Main") }, links);
}

async function enter(who) {
  await checkHealth(); // First, so that its banner does not push the page down as someone aims at a button.
  Object.assign(session, who);
  signedIn = new AbortController();
  askWhoNextTime(false);
  disarmLinks(frame, signedIn.signal);
  if (location.pathname === "/" && homePath() !== "/") history.replaceState(null, "", homePath());
  const main = h("main", { tabindex: -1 });
  const signOut = async () => (await remove("/session"), discardDrafts(), askWhoNextTime(true), leave());
  const account = h(
    ".account",
    h("span.who", { title: t("Roles: {roles}", { roles: who.roles.join(", ") }) }, who.name),
    iconButton(t("Switch between light and dark"), "theme", switchTheme),
    iconButton(t("Sign out"), "leave", signOut),
  );
  const skip = h("button.button.skip", { onclick: () => main.focus() }, t("Skip to the content"));
  fill(frame, skip, h("header.topbar", brand(homePath()), navigation(signedIn.signal), account), healthBanner, main);
  startRouter(main, ROUTES);
}

async function leave(reason) {
  session.name = null;
  signedIn?.abort();
  stopRouter();
  document.querySelectorAll("dialog").forEach((box) => box.close());
  document.title = `${t("Sign in")} · ledgerflow`;
  const main = h("main");
  fill(frame, main); // The last page goes at once, though the form has to ask the server first.
  fill(main, await signInPage(enter, reason));
  main.querySelector("a, input").focus();
}

root.lang = wordLocale;
if (localStorage.theme) root.dataset.theme = localStorage.theme;
document.body.prepend(frame);
guardPresses();
addEventListener("signedout", () => leave(t("You were signed out. Sign in again to go on.")));

const refusal = takeRefusal();

const drawBareFrame = () => fill(frame, h("header.topbar", brand("/")), healthBanner);

/** An outage says nothing about the session, so it is waited out. */
function begin() {
  get("/session").then(enter, (error) => {
    if (!error.isOutage) return leave(error.status !== 401 ? error.message : refusal);
    drawBareFrame();
    addEventListener("recovered", begin, { once: true });
    checkHealth();
  });
}

if (performance.getEntriesByType("navigation")[0]?.responseStatus === 503) {
  // A sign-in link that met an outage. The server has told the browser to follow it again.
  drawBareFrame();
  showTrouble(["database"]);
} else {
  watchHealth();
  begin();
}
