// A chat with any model, beside the request that the proxy made of it.

import { listModels } from "./api.js";
import { forget, isEmpty, isUnfinished, isWithdrawn, keep, newTurn, restore, toMessages } from "./conversation.js";
import { $, empty, fill, focusOn, h, replace } from "./dom.js";
import { format, stream } from "./reply.js";
import { sentView } from "./sent.js";
import { turnView } from "./turns.js";

const EXAMPLE_TOOL = {
  type: "function",
  function: {
    name: "get_weather",
    description: "The weather in a city right now.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
};
const KEPT_FIELDS = ["model", "system", "temperature", "max_tokens", "reasoning_effort", "tools", "message"];
const fields = $("#chat").elements;
const transcript = $("#transcript");
const restored = restore();
const views = new WeakMap(); // Each turn's element is made only when the turn changes, so the others hold still.

let turns = restored.turns;
let shown = turns.findLast((turn) => turn.role === "assistant"); // The panel shows the request of this reply.
let running; // This is the AbortController of the reply in progress.
let undo; // This puts back what was last deleted or replaced.
let preferred = restored.fields.model;
let isSignedOut = false;

export const preferModel = (id) => (preferred = id);

export async function load(about) {
  const models = (await listModels(about)).filter((model) => model.metadata.kind === "chat");
  return () => {
    const wanted = preferred ?? fields.model.value;
    fill(fields.model, models.map(({ id }) => h("option", { value: id }, id)));
    if (models.some(({ id }) => id === wanted)) fields.model.value = wanted;
    preferred = undefined;
    transcript.scrollTop ||= transcript.scrollHeight;
  };
}

const complain = (text) => void ($("#chat-problem").textContent = text);

function readTools() {
  try {
    return fields.tools.value.trim() ? [JSON.parse(fields.tools.value)].flat() : [];
  } catch (error) {
    complain(`The tools are not valid JSON: ${error.message}`);
    $("#options").open = true;
    fields.tools.focus();
  }
}

/** The options for a new reply, or nothing if none can start now. */
function readOptions() {
  if (running) return complain("A reply is still arriving, so nothing was sent. Wait for it, or stop it.");
  complain("");
  const tools = readTools();
  if (!tools || !$("#chat").reportValidity()) return;
  const options = { model: fields.model.value, ...(tools.length && { tools }) };
  for (const name of ["temperature", "max_tokens"]) if (fields[name].value) options[name] = Number(fields[name].value);
  if (fields.reasoning_effort.value) options.reasoning_effort = fields.reasoning_effort.value;
  return options;
}

async function submit() {
  const content = fields.message.value;
  const options = content.trim() && readOptions();
  if (!options) return;
  const asked = newTurn("user", { content });
  turns.push(asked);
  fields.message.value = "";
  offerUndo();
  await reply(turns.length, options);
  if (!isWithdrawn(asked, turns[turns.indexOf(asked) + 1])) return;
  fields.message.value ||= content; // It can be changed and sent again.
  save();
}

/** Streams a reply to the turns before `at`. It takes the place of a reply that is there, and later turns stay. */
async function reply(at, options) {
  const system = fields.system.value.trim() ? [{ role: "system", content: fields.system.value }] : [];
  const body = { ...options, messages: [...system, ...toMessages(turns.slice(0, at))] };
  const turn = newTurn("assistant", { model: options.model, reasoning: "", calls: [] });
  const replaced = turns[at]?.role === "assistant" ? turns[at] : undefined;
  if (replaced && !isEmpty(replaced)) offerUndo("Undo retry", () => turns.includes(turn) && (turns[turns.indexOf(turn)] = shown = replaced));
  turns.splice(at, replaced ? 1 : 0, turn);
  const { signal } = (running = new AbortController());
  show(turn);
  views.get(turn).scrollIntoView({ block: "nearest" });
  let frame;
  await stream(turn, body, signal, () => {
    frame ??= requestAnimationFrame(() => {
      frame = undefined;
      if (!turn.ending) draw(turn);
    });
  });
  running = undefined;
  complain("");
  draw(turn);
  format(turn).then(() => turn.formatted && draw(turn));
}

const act = {
  retry(turn) {
    const options = readOptions();
    const at = turns.indexOf(turn) + (turn.role === "user" ? 1 : 0);
    if (!options) return;
    if (fields.message.value === turns[at - 1]?.content) fields.message.value = ""; // It was offered there too.
    fields.message.focus({ preventScroll: true });
    reply(at, options);
  },
  answer(turn) {
    const options = readOptions();
    if (!options) return;
    for (const call of turn.calls) call.result = call.typed ?? "";
    views.delete(turn);
    reply(turns.indexOf(turn) + 1, options);
  },
  edit(turn) {
    turn.draft = turn.content;
    draw(turn);
    focusOn(transcript, `draft ${turn.id}`);
  },
  cancelEdit(turn) {
    delete turn.draft;
    draw(turn);
    focusOn(transcript, `Edit ${turn.id}`);
  },
  save(turn) {
    if (isUnfinished(turn)) Object.assign(turn, { ending: "stop", error: undefined, calls: [] }); // Its calls may be cut short.
    Object.assign(turn, { content: turn.draft, formatted: undefined, isEdited: true });
    act.cancelEdit(turn);
    if (turn.role === "assistant") format(turn).then(() => draw(turn));
  },
  remove(turn) {
    const at = turns.indexOf(turn);
    turns.splice(at, 1);
    offerUndo("Undo delete", () => turns.splice(at, 0, turn));
    draw();
    $("#undo").focus({ preventScroll: true });
  },
  show(turn) {
    show(turn);
    $("#sent").scrollIntoView({ block: "nearest" });
  },
};

function show(turn) {
  const before = shown;
  shown = turn;
  draw(before, turn);
}

function offerUndo(label = "", action) {
  undo = action;
  $("#undo").textContent = label;
  $("#undo").hidden = !action;
}

/** Draws the turns that changed. It keeps the end in view, unless the reader has scrolled up. */
function draw(...changed) {
  const atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 48;
  const focused = transcript.contains(document.activeElement) && document.activeElement.dataset.id;
  if (!turns.includes(shown)) changed.push((shown = turns.findLast((turn) => turn.role === "assistant")));
  const elements = turns.map((turn, at) => {
    const withdrawn = isWithdrawn(turn, turns[at + 1]);
    if (changed.includes(turn) || !views.has(turn) || withdrawn !== Boolean(views.get(turn).querySelector(".withdrawn"))) {
      views.set(turn, turnView(turn, { isWithdrawn: withdrawn, isShown: turn === shown, act }));
    }
    return views.get(turn);
  });
  if (!turns.length) elements.push(empty("Ask anything", "Enter sends, Shift+Enter starts a line, and Escape stops a reply."));
  for (const old of [...transcript.children]) if (!elements.includes(old)) old.remove();
  elements.forEach((element, at) => transcript.children[at] === element || transcript.insertBefore(element, transcript.children[at] ?? null));
  if (focused && !transcript.contains(document.activeElement)) focusOn(transcript, focused);
  if (atEnd) transcript.scrollTop = transcript.scrollHeight;
  drawSent();
  $("#send").ariaDisabled = String(Boolean(running));
  $("#stop").ariaDisabled = String(!running);
  if (!running) save();
}

let drawnSent = [null];

function drawSent() {
  const wanted = [shown, shown?.oci, shown?.ending];
  if (wanted.some((part, at) => part !== drawnSent[at])) replace($("#sent"), sentView(shown));
  drawnSent = wanted;
}

function save() {
  const values = { ...Object.fromEntries(KEPT_FIELDS.map((name) => [name, fields[name].value])), ...(preferred && { model: preferred }) };
  if (!isSignedOut && !keep(turns, values)) complain("This conversation is too long for the tab's storage, so a reload would lose its last turns.");
}

$("#chat").onsubmit = (event) => {
  event.preventDefault();
  submit();
};
$("#chat").onkeydown = (event) => {
  if (event.key === "Escape" && !event.isComposing) running?.abort();
  if (event.key !== "Enter" || event.isComposing) return;
  if (event.target.matches("input, select")) event.preventDefault(); // Enter in an option would send the message.
  if (event.target !== fields.message || event.shiftKey) return;
  event.preventDefault();
  if (!event.repeat) submit();
};
$("#chat").addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
$("#stop").onclick = () => running?.abort();
$("#new-chat").onclick = () => {
  const before = turns;
  running?.abort();
  if (before.length) offerUndo("Undo new chat", () => (turns = before));
  turns = [];
  draw();
};
$("#undo").onclick = () => {
  running?.abort();
  undo();
  offerUndo();
  draw(...turns);
  fields.message.focus();
};
$("#example-tool").onclick = () => {
  const tools = readTools();
  if (!tools) return;
  complain("");
  if (tools.some((tool) => tool?.function?.name === EXAMPLE_TOOL.function.name)) return;
  // The example is spliced into the text, so that the user's own layout and numbers stay as typed.
  const own = fields.tools.value.trim().replace(/^\[(.*)\]$/s, "$1").trimEnd();
  fields.tools.value = `[${tools.length ? `${own},` : ""}${JSON.stringify([EXAMPLE_TOOL], null, 2).slice(1)}`;
};
addEventListener("beforeunload", () => running?.abort("interrupted")); // Otherwise it would look like a failure.
addEventListener("pagehide", save);
addEventListener("signout", () => {
  isSignedOut = true;
  forget();
});
for (const [name, value] of Object.entries(restored.fields)) fields[name].value = value;
draw();
