import { get, post, withQuery } from "../api.js";
import { fill, h } from "../lib/dom.js";
import { attempt, disclosure, labelled, problemLine } from "../lib/widgets.js";
import { t } from "../words/access.js";

const REFUSALS = {
  expired: t("That sign-in link was already used, or has expired."),
  stale: t("That sign-in took too long, or began in another browser. Sign in again."),
  denied: t("The sign-in was cancelled, or your company's sign-in service refused it."),
  unavailable: t("Your company's sign-in service is not answering. Try again in a few minutes."),
  unmapped: t("Your account has no access here. Ask an administrator for it, or sign in with another account."),
  failed: t("The sign-in could not be completed. An administrator can find the cause in the server's log."),
};

/** Why the server sent the browser back without signing it in, if it did. The address is left as it was before. */
export function takeRefusal() {
  const address = new URL(location);
  const code = address.searchParams.get("signin");
  if (!Object.hasOwn(REFUSALS, code)) return null;
  address.searchParams.delete("signin");
  history.replaceState(history.state, "", address);
  if (code === "unmapped") askWhoNextTime(true);
  return REFUSALS[code];
}

/** The provider has a session of its own, and would otherwise sign the same account in again without a question. */
export function askWhoNextTime(ask) {
  if (ask) localStorage.askWho = "yes";
  else delete localStorage.askWho;
}

export async function signInPage(enter, reason) {
  const { sso } = await get("/sign-in-options").catch(() => ({}));
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const problem = fill(problemLine(), reason);
  const submit = h("button.button", { class: !sso && "primary" }, t("Sign in"));
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, async () => enter(await post("/session", { token: token.value.trim() })), problem);
  };
  const advice = t("No token? An administrator can make one with {command}.", { command: h("code", "ledgerflow token create NAME --role approve") });
  const byToken = h("form.stack", { onsubmit }, labelled(t("Access token"), token), submit, h("p.muted.small", advice));
  const query = { next: location.pathname + location.search + location.hash, ask_again: localStorage.askWho };
  return h(
    ".card.stack.sign-in",
    h("img", { src: "/static/logo.svg", alt: "", width: 40, height: 40 }),
    h("h1", t("Sign in to ledgerflow")),
    problem,
    sso ? [h("a.button.primary", { href: withQuery(sso, query) }, t("Sign in with your company account")), disclosure(t("Use an access token"), byToken)] : byToken,
  );
}
