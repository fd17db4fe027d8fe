// What the proxy sent to OCI for one reply, as far as that is known.

import { empty, facts, h, listing } from "./dom.js";

export function sentView(turn) {
  if (!turn) return empty("Nothing yet", "Each request appears here as OCI receives it.");
  const { upstream, model, adjusted = {}, cache, sent = [] } = turn.oci ?? {};
  const summary = facts([
    ["Upstream", upstream],
    ["Model", model ?? turn.model],
    ["Adjusted", Object.entries(adjusted).map(([name, how]) => `${name} ${how}`).join(", ")],
    ["Cache", cache],
    ["Request id", turn.requestId && h("span.mono", turn.requestId)],
  ]);
  const title = (at) => (sent.length > 1 ? `Call ${at + 1} of ${sent.length}` : "Request body");
  return [summary, sent?.length ? sent.map((body, at) => listing(title(at), body, indented(body), "Copy exact body")) : h("p.muted", whyNoBody(turn))];
}

function whyNoBody({ oci, ending, isRefused }) {
  if (oci?.sent === null) return "The body did not fit into this tab's storage, so it was not kept over the reload.";
  if (["hit", "shared"].includes(oci?.cache)) return "The cache answered, so nothing was sent.";
  if (!ending) return "Waiting for OCI…";
  if (isRefused) return "The proxy refused the request, so nothing was sent.";
  const cause = ending === "failed" ? "The connection failed" : "The reply was stopped";
  return `${cause} before the proxy said what it had sent. OCI may have received the request, and may bill it.`;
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
