// The batches of every key, and how far they have come.

import { get } from "./api.js";
import { $, empty, fill, h, state, table } from "./dom.js";
import { exact, percent, when } from "./format.js";

export const every = 3;

const STATES = {
  validating: ["c1", "Validating"],
  in_progress: ["c1", "Running"],
  finalizing: ["c1", "Finalizing"],
  cancelling: ["warn", "Cancelling"],
  completed: ["good", "Completed"],
  failed: ["bad", "Failed"],
  expired: ["warn", "Expired"],
  cancelled: ["muted", "Cancelled"],
};

export async function load() {
  const { batches } = await get("console/api/batches");
  const advice = ["Start one with ", h("code", "oci-proxy batch FILE"), ", or through OpenAI's or Anthropic's Batch API."];
  return () => fill($("#batch-list"), batches.length ? table(COLUMNS, batches) : empty("No batches yet", advice));
}

function progress({ total, succeeded, errored, unrun }) {
  if (!total) return null;
  const share = (lines) => `${(100 * lines) / total}%`;
  const bar = (tone, before, lines) => lines > 0 && h(`i.${tone}`, { style: { left: share(before), width: share(lines) } });
  const counts = [`${exact(succeeded)} of ${exact(total)} succeeded`, errored && `${exact(errored)} failed`, unrun && `${exact(unrun)} not run`];
  return h(
    "div.meter",
    h("div.row", h("span", counts.filter(Boolean).join(" · ")), h("span.muted", percent(succeeded + errored, total))),
    h("div.track", bar("c0", 0, succeeded), bar("bad", succeeded, errored)),
  );
}

const COLUMNS = [
  ["Batch", ({ id, endpoint }) => [h("span.mono", id), h("small", endpoint)], ".title"],
  ["State", ({ status, error }) => [state(...STATES[status]), error && h("small", error)]],
  ["Key", (batch) => batch.key, ".wraps"],
  ["Lines", progress, ".wraps.full"],
  ["Tokens", (batch) => [`${exact(batch.input_tokens)} in`, h("small", `${exact(batch.output_tokens)} out`)], ".number"],
  ["Created", (batch) => [when(batch.created_at), h("small", batch.ended_at ? `ended ${when(batch.ended_at)}` : `expires ${when(batch.expires_at)}`)]],
];
