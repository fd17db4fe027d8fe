// The tables and the details of requests.

import { showDialog } from "./dialog.js";
import { $, facts, fill, h, prose, state, table } from "./dom.js";
import { exact, seconds, when } from "./format.js";

const CLIENT_LEFT = 499;

function status(request) {
  const tone = request.status < 400 ? "good" : request.status === CLIENT_LEFT ? "muted" : request.status < 500 ? "warn" : "bad";
  return state(tone, request.status === CLIENT_LEFT ? "Cancelled" : request.status);
}

function tokens({ input_tokens, output_tokens }) {
  return input_tokens == null ? null : `${exact(input_tokens)} in · ${exact(output_tokens)} out`;
}

function route({ attempts, cache }) {
  const names = attempts.map((attempt) => attempt.upstream).filter((name, at, all) => name !== all[at - 1]);
  return names.join(" → ") || (["hit", "shared"].includes(cache) ? "the cache" : null);
}

export const COLUMNS = {
  // The row takes the click; the button is there for the keyboard.
  time: ["Time", ({ id, time }) => h("button.link", { "data-id": id, title: `Details of ${id}` }, when(time))],
  status: ["Status", status],
  model: ["Model", (request) => request.model, ".name"],
  key: ["Key", (request) => request.key, ".name.wide"],
  api: ["API", (request) => request.api, ".wider"],
  route: ["Upstream", route, ".name.wider"],
  tokens: ["Tokens", tokens, ".number.wide"],
  firstToken: ["First token", (request) => seconds(request.first_token), ".number.wider"],
  duration: ["Duration", (request) => seconds(request.duration), ".number"],
  id: ["Request id", (request) => h("span.mono.muted", request.id), ".wider"],
};

export function requestTable(columns, requests) {
  return table(columns, requests, (one) => ({ class: "openable", onclick: (event) => open(one, event.currentTarget) }));
}

/** Returns a function that fills `list`, unless the viewer is choosing a row in it. `paused` says so meanwhile. */
export function steadyList(list, paused) {
  let pending;
  const isInUse = () => list.querySelector("tbody:hover, :focus-visible") || (list.querySelector("tbody") && $("dialog").open);
  function draw(content, force = false) {
    pending = !force && isInUse() && !content.isEqualNode(list.firstChild) && content;
    paused.hidden = !pending;
    if (!pending) fill(list, content);
  }
  paused.onclick = () => pending && draw(pending, true);
  return draw;
}

/** Makes a change that may resize what is above a row in use, and scrolls so that the row does not move. */
export function keepingPlace(change) {
  const anchor = $("main tbody:is(:hover, :has(:focus-visible))")?.closest(".card");
  const top = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function open(request, row) {
  row.querySelector("button").focus({ preventScroll: true });
  const { attempts, calls, cause, message, reason } = request;
  const headline = request.fault ? (message ?? reason) : (cause ?? message);
  showDialog(
    h("span.mono", request.id),
    headline && h("p.notice", prose(headline)),
    facts([
      ["Status", status(request)],
      ["Error", request.code],
      ["Reason", reason !== headline && reason],
      ["Cause", cause !== headline && prose(cause)],
      ["Fix", prose(request.fix)],
      ["The client read", message !== headline && message],
      ["OCI's code", request.oci_code],
      ["Ended", new Date(request.time * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" })],
      ["Key", request.key],
      ["Address", request.address],
      ["API", request.api],
      ["Model", request.model],
      ["Priority", request.priority !== "normal" && request.priority],
      ["Cache", request.cache],
      ["Tokens", tokens(request)],
      ["Wait for quota", request.quota_wait > 0 && seconds(request.quota_wait)],
      ["First token", request.first_token && seconds(request.first_token)],
      ["Duration", seconds(request.duration)],
    ]),
    request.fault && !message && h("p.muted.small", prose("OCI's own words can quote the prompt, so they are kept only with `log_responses`.")),
    calls > 0 && h("h3", calls > attempts.length ? `${attempts.length} of its ${calls} calls to OCI` : "Calls to OCI"),
    attempts.map((one) => attemptRow(one, request)),
  );
}

function attemptRow(attempt, request) {
  const share = (time) => `${(100 * time) / request.duration}%`;
  const tone = { ok: "c0", cancelled: "muted" }[attempt.outcome] ?? "bad";
  const result = [attempt.outcome, attempt.oci_status, seconds(attempt.end - attempt.start)].filter(Boolean).join(" · ");
  const why = attempt.reason !== request.reason && [attempt.reason, attempt.cause, attempt.fix].filter(Boolean).join(" ");
  return h(
    "div.attempt",
    h("div.row", h("span", h("strong", attempt.upstream), " ", attempt.model), h("span.muted", result)),
    h("div.track", h(`i.${tone}`, { style: { left: share(attempt.start), width: share(attempt.end - attempt.start) } })),
    why && h("p", prose(why)),
    attempt.oci_request_id && h("p.mono.muted", `opc-request-id ${attempt.oci_request_id}`),
  );
}
