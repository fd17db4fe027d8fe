// A chat with any model, beside the request that the proxy made of it.

import { call, frames, listModels } from "./api.js";
import { $, copy, count, empty, facts, fill, h, seconds } from "./dom.js";

const EXAMPLE_TOOL = {
  type: "function",
  function: {
    name: "get_weather",
    description: "The weather in a city right now.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
};
const fields = $("#chat").elements;
const transcript = $("#transcript");

let messages = [];
let unanswered = []; // The user's next messages are the results of these tool calls.
let running; // This is the AbortController of the reply in progress.
let preferred;

export const preferModel = (id) => (preferred = id);

export async function load(about) {
  const models = (await listModels(about)).filter((model) => model.metadata.kind === "chat");
  return () => {
    const wanted = preferred ?? fields.model.value;
    fill(fields.model, models.map(({ id }) => h("option", { value: id }, id)));
    if (models.some(({ id }) => id === wanted)) fields.model.value = wanted;
    preferred = undefined;
  };
}

function readOptions() {
  const options = { model: fields.model.value };
  for (const name of ["temperature", "max_tokens"]) if (fields[name].value) options[name] = Number(fields[name].value);
  if (fields.reasoning_effort.value) options.reasoning_effort = fields.reasoning_effort.value;
  if (fields.tools.value.trim()) options.tools = [JSON.parse(fields.tools.value)].flat();
  return options;
}

async function submit() {
  const content = fields.message.value;
  if (running || !content.trim()) return;
  let options;
  try {
    options = readOptions();
    $("#chat-problem").textContent = "";
  } catch (error) {
    $("#chat-problem").textContent = `The tools are not valid JSON: ${error.message}`;
    $("#options").open = true;
    return fields.tools.focus();
  }
  const [history, asked] = [messages, unanswered.shift()];
  history.push(asked ? { role: "tool", tool_call_id: asked.id, content } : { role: "user", content });
  transcript.querySelector(".empty")?.remove();
  const bubble = h("div.said", asked && h("small", `Result of ${asked.function.name}`), content);
  follow(() => transcript.append(bubble), true);
  fields.message.value = "";
  const answered = unanswered.length || (await reply(options, history));
  if (!answered && history === messages) {
    // Take the message back, so that it can be changed and sent again.
    history.pop();
    if (asked) unanswered.unshift(asked);
    bubble.classList.add("withdrawn");
    fields.message.value ||= content;
  }
  showComposer();
}

/** Streams one reply into the transcript, and says whether there was any to keep. */
async function reply(options, history) {
  const thoughts = h("p");
  const thinking = h("details.thinking", { hidden: true, open: true }, h("summary", "Reasoning"), thoughts);
  const [text, callList, footer] = [h("p"), h("div.stack"), h("p.muted.small", "Waiting for the first token…")];
  const view = h("div.reply", { "aria-busy": "true" }, thinking, text, callList, footer);
  follow(() => transcript.append(view));
  fill($("#sent"), h("p.muted", "Waiting for OCI…"));

  const { signal } = (running = new AbortController());
  showComposer();
  const system = fields.system.value.trim() ? [{ role: "system", content: fields.system.value }] : [];
  const body = JSON.stringify({ ...options, messages: [...system, ...history] });
  const timing = { started: performance.now() };
  let calls = [];
  let revealed = false;
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await call("console/api/playground", { method: "POST", headers, body, signal });
    for await (const frame of frames(response)) {
      if (frame.oci) showSent(frame.oci, response.headers.get("x-request-id"));
      revealed ||= Boolean(frame.oci);
      timing.usage ??= frame.usage;
      const { delta, finish_reason } = frame.choices?.[0] ?? {};
      if (!delta) continue;
      timing.first ??= performance.now();
      timing.ending = finish_reason?.replace("_", " ") ?? timing.ending;
      follow(() => {
        thoughts.append(delta.reasoning_content ?? "");
        thinking.hidden &&= !delta.reasoning_content;
        text.append(delta.content ?? delta.refusal ?? "");
        if (delta.tool_calls) fill(callList, addCalls(calls, delta.tool_calls).map(callView));
        footer.textContent = describe(timing);
      });
    }
  } catch (error) {
    calls = []; // The calls may be incomplete.
    timing.ending = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) follow(() => footer.before(h("p.notice", { role: "alert" }, error.message)));
  }
  running = undefined;
  view.ariaBusy = "false";
  follow(() => (footer.textContent = describe(timing)));
  if (history !== messages) return false;
  if (!revealed) fill($("#sent"), h("p.muted", signal.aborted ? "Stopped before OCI answered." : "Nothing was sent."));
  if (!text.textContent && !calls.length) return false;
  history.push({ role: "assistant", content: text.textContent, ...(calls.length && { tool_calls: calls }) });
  unanswered = [...calls];
  return true;
}

function addCalls(calls, pieces) {
  for (const { index, id, function: piece } of pieces) {
    calls[index] ??= { id, type: "function", function: { name: piece.name, arguments: "" } };
    calls[index].function.arguments += piece.arguments ?? "";
  }
  return calls;
}

const callView = ({ function: called }) => h("pre.call", h("strong", called.name), `(${called.arguments})`);

function describe({ started, first, usage, ending }) {
  const now = performance.now();
  const rate = usage?.completion_tokens > 1 && now - first > 50 && ((usage.completion_tokens - 1) * 1000) / (now - first);
  const parts = [
    first && `first token ${seconds((first - started) / 1000)}`,
    `total ${seconds((now - started) / 1000)}`,
    usage && `${count(usage.prompt_tokens)} in · ${count(usage.completion_tokens)} out`,
    rate && `${Math.round(rate)} tokens/s`,
    ending !== "stop" && ending,
  ];
  return parts.filter(Boolean).map((part) => part.replaceAll(" ", "\u00a0")).join(" · "); // Lines break only between parts.
}

function showSent({ upstream, model, adjusted, sent }, id) {
  const bodies = sent.map((exact, at) => {
    const shown = h("pre", { tabindex: 0 }, indented(exact));
    const title = sent.length > 1 ? `Call ${at + 1} of ${sent.length}` : "POST /actions/chat";
    const button = h("button", { onclick: () => copy(button, exact, shown) }, "Copy exact body");
    return [h("div.row", h("h3", title), button), shown];
  });
  const changes = Object.entries(adjusted).map(([name, how]) => `${name} ${how}`);
  const summary = [["Upstream", upstream], ["Model", model], ["Adjusted", changes.join(", ")], ["Request id", h("span.mono", id)]];
  fill($("#sent"), facts(summary), bodies);
}

/** Indents JSON by adding white space alone, because parsing and printing it could change its numbers. */
function indented(json) {
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat((depth += change))}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token.length > 1) return token;
    if (token === ":") return ": ";
    return "}]".includes(token) ? newLine(-1) + token : token + newLine(token === "," ? 0 : 1);
  });
}

/** Keeps the end of the transcript in view, unless the reader has scrolled up. */
function follow(change, always = false) {
  const atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 48;
  change();
  if (atEnd || always) transcript.scrollTop = transcript.scrollHeight;
}

function showComposer() {
  const onButton = [$("#send"), $("#stop")].includes(document.activeElement);
  $("#send").hidden = Boolean(running);
  $("#stop").hidden = !running;
  fields.message.placeholder = unanswered.length ? `The result of ${unanswered[0].function.name}` : "Write a message";
  if (onButton) fields.message.focus();
}

function startOver() {
  running?.abort();
  [messages, unanswered] = [[], []];
  fill(transcript, empty("Ask anything", "Enter sends, Shift+Enter starts a line, and Escape stops a reply."));
  fill($("#sent"), empty("Nothing yet", "Each request appears here as OCI receives it."));
  showComposer();
}

$("#chat").onsubmit = (event) => {
  event.preventDefault();
  submit();
};
$("#chat").onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.target !== fields.message || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("#chat").requestSubmit();
};
$("#chat").addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
$("#stop").onclick = () => running?.abort();
$("#new-chat").onclick = startOver;
$("#example-tool").onclick = () => (fields.tools.value = JSON.stringify([EXAMPLE_TOOL], null, 2));
startOver();
