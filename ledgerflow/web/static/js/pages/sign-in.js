import { post } from "../api.js";
import { fill, h } from "../lib/dom.js";
import { attempt, labelled, problemLine } from "../lib/widgets.js";

export function signInPage(enter, reason) {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const problem = fill(problemLine(), reason);
  const submit = h("button.button.primary", "Sign in");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, async () => enter(await post("/session", { token: token.value.trim() })), problem);
  };
  return h(
    "form.card.stack.sign-in",
    { onsubmit },
    h("img", { src: "/static/logo.svg", alt: "", width: 40, height: 40 }),
    h("h1", "Sign in to ledgerflow"),
    labelled("Access token", token),
    problem,
    submit,
    h("p.muted.small", "No token? An administrator can make one with ", h("code", "ledgerflow token create NAME --role approve"), "."),
  );
}
