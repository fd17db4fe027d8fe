// Draws one turn of the playground. `act` holds what its buttons do.

import { isEmpty, isUnfinished } from "./conversation.js";
import { button, h } from "./dom.js";
import { formatted, plain } from "./markdown.js";
import { explanation, statistics } from "./reply.js";

export function turnView(turn, { isWithdrawn, isShown, act }) {
  const action = (label, does) => button(label, `${label} ${turn.id}`, () => does(turn), ".plain");
  const actions = turn.draft === undefined && [action("Retry", act.retry), action("Edit", act.edit), action("Delete", act.remove)];
  const text = turn.draft === undefined ? textView(turn) : editor(turn, act);
  if (turn.role === "user") {
    return h("div.asked", h(`div.said${isWithdrawn ? ".withdrawn" : ""}`, text), h("div.actions", actions));
  }
  const why = explanation(turn);
  const show = action("Request", act.show);
  show.ariaPressed = String(isShown);
  const reasoning = h("details.thinking", { open: !turn.hidesReasoning }, h("summary", "Reasoning"), h("div", plain(turn.reasoning)));
  reasoning.onclick = (event) => {
    if (event.target.matches("summary")) turn.hidesReasoning = reasoning.open;
  };
  return h(
    "div.reply",
    { "aria-busy": String(!turn.ending) },
    turn.reasoning && reasoning,
    text,
    turn.calls.length > 0 && callsView(turn, act),
    turn.error && h("p.notice", { role: "alert" }, turn.error),
    why && h("p.notice.mild", why),
    isUnfinished(turn) && !isEmpty(turn) && h("p.muted.small", "This unfinished reply is left out of later requests. To keep it in, edit and save it."),
    h("p.muted.small", statistics(turn)),
    turn.ending && h("div.actions", actions, show),
  );
}

function textView({ content, formatted: done }) {
  const rest = done ? content.slice(done.length).replace(/^\n+/, "") : content;
  return content && h("div.prose", formatted(done?.nodes ?? []), rest && h("div", plain(rest)));
}

/** What is typed goes into the turn at once, so that neither a redraw nor a reload loses it. */
function textArea(holder, name, attributes) {
  const oninput = (event) => (holder[name] = event.target.value);
  return h("textarea", { ...attributes, oninput }, holder[name] ?? "");
}

function editor(turn, act) {
  return h(
    "div.stack.editor",
    textArea(turn, "draft", { rows: 4, "aria-label": "Text of this turn", "data-id": `draft ${turn.id}` }),
    h("div.row.end", button("Cancel", null, () => act.cancelEdit(turn)), button("Save", null, () => act.save(turn), ".primary")),
  );
}

function callsView(turn, act) {
  const takesResults = turn.ending && !isUnfinished(turn);
  const isAnswered = turn.calls.every((call) => call.result !== undefined);
  const callView = (call, at) => [
    h("pre.call", { dir: "ltr" }, h("strong", call.name), `(${call.arguments})`),
    takesResults && h("label", `Result of ${call.name}`, textArea(call, "typed", { rows: 1, "data-id": `result ${at} ${turn.id}` })),
  ];
  const send = button(turn.calls.length > 1 ? "Send results" : "Send result", `results ${turn.id}`, () => act.answer(turn));
  return h(
    "div.stack",
    turn.calls.map(callView),
    takesResults && h("div.row", send, !isAnswered && h("span.muted.small", "A call with no result is left out of later requests.")),
  );
}
