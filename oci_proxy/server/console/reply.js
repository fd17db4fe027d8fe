// Streams one reply into its turn, and says in words how it went.

import { call, frames } from "./api.js";
import { isEmpty } from "./conversation.js";
import { exact, seconds } from "./format.js";
import { parse } from "./markdown.js";

const FORMAT_SECONDS = 0.5;

/** Calls `changed` as the turn grows. It never throws: `ending` and `error` say what happened. */
export async function stream(turn, json, signal, changed) {
  const started = performance.now();
  const elapsed = () => (performance.now() - started) / 1000;
  const formatting = formatMeanwhile(turn, changed);
  let ending;
  try {
    const response = await call("console/api/playground", { method: "POST", json, signal });
    turn.requestId = response.headers.get("x-request-id");
    for await (const frame of frames(response)) {
      turn.oci = frame.oci ?? turn.oci;
      turn.usage ??= frame.usage;
      const { delta, finish_reason } = frame.choices?.[0] ?? {};
      ending = finish_reason ?? ending;
      if (delta) add(turn, delta);
      if (turn.reasoning || !isEmpty(turn)) turn.firstToken ??= elapsed();
      changed();
    }
  } catch (error) {
    ending = signal.reason === "interrupted" ? signal.reason : signal.aborted ? "stopped" : "failed";
    turn.error = signal.aborted ? undefined : error.message;
    turn.isRefused = Boolean(error.code); // The proxy itself answered, so what it revealed is all that it sent.
  }
  turn.duration = elapsed();
  turn.ending = ending ?? "stop";
  clearInterval(formatting);
}

function add(turn, delta) {
  turn.reasoning += delta.reasoning_content ?? "";
  turn.content += delta.content ?? delta.refusal ?? "";
  for (const { index, id, function: piece } of delta.tool_calls ?? []) {
    turn.calls[index] ??= { id, name: piece.name, arguments: "" };
    turn.calls[index].arguments += piece.arguments ?? "";
  }
}

/** Formats the paragraphs that are complete, while the last one is shown as it arrives. */
function formatMeanwhile(turn, changed) {
  let busy = false;
  return setInterval(async () => {
    const length = turn.content.lastIndexOf("\n\n");
    if (busy || length <= (turn.formatted?.length ?? 0)) return;
    busy = true;
    const nodes = await parse(turn.content.slice(0, length));
    if (!nodes || turn.ending) return;
    [turn.formatted, busy] = [{ length, nodes }, false];
    changed();
  }, FORMAT_SECONDS * 1000);
}

export async function format(turn) {
  const { content } = turn;
  const nodes = content && (await parse(content));
  if (nodes && turn.content === content) turn.formatted = { length: content.length, nodes };
}

/** Why the reply is not all there, if it is not. */
export function explanation(turn) {
  const reasoned = turn.usage?.completion_tokens_details?.reasoning_tokens || turn.reasoning;
  if (turn.ending === "length" && isEmpty(turn)) {
    return `The reply is empty, because it reached its token limit ${reasoned ? "while still reasoning" : "before any text"}. Raise Max tokens under Options, and retry.`;
  }
  if (turn.ending === "length") return "The reply ends here because it reached its token limit. Raise Max tokens under Options, and retry.";
  if (turn.ending === "content_filter") return "A content filter ended the reply.";
  if (turn.ending === "interrupted") return "The page was closed or reloaded before the reply ended.";
  if (turn.ending === "stop" && isEmpty(turn)) return "The model ended its turn without any text.";
}

export function statistics({ oci, model, firstToken, duration, usage, ending, isEdited }) {
  const rate = usage?.completion_tokens > 1 && duration - firstToken > 0.05 && (usage.completion_tokens - 1) / (duration - firstToken);
  const parts = [
    oci?.model ?? model,
    !ending && firstToken === undefined && "waiting for the first token…",
    firstToken && `first token ${seconds(firstToken)}`,
    duration && `total ${seconds(duration)}`,
    usage && `${exact(usage.prompt_tokens)} in · ${exact(usage.completion_tokens)} out`,
    rate && `${Math.round(rate)} tokens/s`,
    ["stopped", "failed"].includes(ending) && ending,
    isEdited && "edited",
  ];
  return parts.filter(Boolean).map((part) => part.replaceAll(" ", "\u00a0")).join(" · "); // Lines break only between parts.
}
