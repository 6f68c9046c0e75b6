// A node's requests to a model: what was sent, what came back and what it cost.

import { showText } from "../forms/value.js";
import { h } from "../lib/dom.js";
import { duration, plural, sentence, spending } from "../lib/format.js";

const asText = (content) => (typeof content === "string" ? content : JSON.stringify(content, null, 2));
const message = (role, content, look) => content && h(".message", { class: look }, h("span.role", role), showText(asText(content)));

export const modelCalls = (calls) => calls.map((call, index) => modelCall(call, index, index === calls.length - 1));

function modelCall(call, index, open) {
  const facts = [`Request ${index + 1}`, call.model, spending(call), call.seconds != null && duration(call.seconds), call.error && "failed"];
  return h(
    "details",
    { "data-key": `call ${call.seq}`, open },
    h("summary", facts.filter(Boolean).join(" · ")),
    h(
      ".stack",
      call.earlier_messages > 0 && h("p.muted.small", `After ${plural(call.earlier_messages, "earlier message")}:`),
      call.messages.map(({ role, content, tool_calls: tools }) => message(role === "tool" ? "Tool result" : sentence(role), content || tools)),
      message("Reply", call.text, "reply"),
      call.tool_calls?.map((tool) => message(`Calls ${tool.name}`, tool.arguments, "reply")),
      call.error && h("p.problem", asText(call.error.message ?? call.error)),
    ),
  );
}
