// The errors page, and the tables and details of requests that the overview shares.

import { get } from "./api.js";
import { $, clock, count, empty, facts, fill, focusOn, h, seconds, table } from "./dom.js";

export const every = 5;

export const FAULTS = {
  request: "OCI refused the request",
  throttled: "OCI's rate limit was reached",
  disabled: "the tenancy's limit for this model is zero",
  missing: "this upstream lacks the model, or may not use it",
  credentials: "the proxy's credentials failed",
  server: "OCI failed",
  network: "the connection was refused, was reset or timed out",
};
const CLIENT_LEFT = 499;

export async function load() {
  const query = $("#error-query").value.trim();
  const { errors } = await get(`console/api/errors?${new URLSearchParams({ q: query })}`);
  const nothing = query
    ? empty("No recent error matches", "Each worker remembers its last 500. Search the log for older ones.")
    : empty("No errors", "Failed requests appear here, each with the id that its client was given.");
  const columns = [TIME, STATUS, ["Error", (error) => error.code, ".name"], MODEL, KEY, ID];
  return () => fill($("#error-list"), errors.length ? openable(columns, errors) : nothing);
}

function status(request) {
  const tone = request.status < 400 ? "good" : request.status === CLIENT_LEFT ? "muted" : request.status < 500 ? "warn" : "bad";
  return h(`span.state.${tone}`, request.status === CLIENT_LEFT ? "Cancelled" : request.status);
}

function tokens({ input_tokens, output_tokens }) {
  return input_tokens == null ? null : `${count(input_tokens)} in · ${count(output_tokens)} out`;
}

function when(time) {
  const day = (date) => date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  const then = day(new Date(time * 1000));
  return then === day(new Date()) ? clock(time) : `${then} ${clock(time)}`;
}

// The row takes the click; the button is there for the keyboard.
const opener = ({ id, time }) => h("button.link", { "data-id": id, title: `Details of ${id}` }, when(time));
const TIME = ["Time", opener];
const STATUS = ["Status", status];
const MODEL = ["Model", (request) => request.model, ".name.wide"];
const KEY = ["Key", (request) => request.key, ".name.wide"];
const ID = ["Request id", (request) => h("span.mono.muted", request.id), ".wider"];

export function requestTable(requests) {
  const route = ({ attempts }) => attempts.map((attempt) => attempt.upstream).join(" → ") || null;
  const columns = [
    TIME,
    STATUS,
    ["Model", (request) => request.model, ".name"],
    KEY,
    ["API", (request) => request.api, ".wider"],
    ["Upstream", route, ".name.wider"],
    ["Tokens", tokens, ".number.wide"],
    ["First token", (request) => seconds(request.first_token), ".number.wider"],
    ["Duration", (request) => seconds(request.duration), ".number"],
  ];
  return openable(columns, requests);
}

const openable = (columns, requests) => table(columns, requests, (one) => ({ class: "openable", onclick: () => open(one) }));

function open(request) {
  const withheld = request.fault && !request.message;
  $("#request-title").textContent = request.id;
  fill(
    $("#request-body"),
    request.message && h("p.notice", request.message),
    facts([
      ["Status", status(request)],
      ["Error", request.code],
      ["Reason", request.fault && FAULTS[request.fault]],
      ["Cause", request.cause],
      ["OCI's code", request.oci_code],
      ["Ended", new Date(request.time * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" })],
      ["Key", request.key],
      ["API", request.api],
      ["Model", request.model],
      ["Tokens", tokens(request)],
      ["First token", request.first_token && seconds(request.first_token)],
      ["Duration", seconds(request.duration)],
    ]),
    withheld && h("p.muted.small", "OCI's own words can quote the prompt, so they are kept only with ", h("code", "log_responses"), "."),
    request.attempts.length > 0 && [h("h3", "Calls to OCI"), request.attempts.map((one) => attemptRow(one, request))],
  );
  $("#request").onclose = () => focusOn($("main > section:not([hidden])"), request.id); // Its row may have been redrawn.
  $("#request").showModal();
}

function attemptRow(attempt, request) {
  const share = (time) => `${(100 * time) / request.duration}%`;
  const tone = { ok: "c0", cancelled: "muted" }[attempt.outcome] ?? "bad";
  const result = [attempt.outcome, attempt.oci_status, seconds(attempt.end - attempt.start)].filter(Boolean).join(" · ");
  return h(
    "div.attempt",
    h("div.row", h("span", h("strong", attempt.upstream), " ", attempt.model), h("span.muted", result)),
    h("div.track", h(`i.${tone}`, { style: { left: share(attempt.start), width: share(attempt.end - attempt.start) } })),
    attempt.oci_request_id && h("p.mono.muted", `opc-request-id ${attempt.oci_request_id}`),
  );
}

$("#request").onclick = (event) => {
  if (event.target === $("#request")) $("#request").close(); // The click was on the backdrop.
};
