// The requests that failed, and the calls to OCI that failed with no error for the client.

import { get } from "./api.js";
import { $, empty } from "./dom.js";
import { COLUMNS, keepingPlace, requestTable, steadyList } from "./requests.js";

export const every = 5;

const MAX_IDS = 100;
const MAX_CHARACTERS = 600; // Nine bytes each can go into an address.
const drawErrors = steadyList($("#error-list"), $("#errors-paused"));
const drawCalls = steadyList($("#failed-call-list"), $("#failed-calls-paused"));

/** A pasted text may have any length, and the ids in it are all that the search needs. */
function shortened(text) {
  const ids = [...new Set(text.match(/req_[0-9a-f]{24}/gi))];
  return ids.length ? ids.slice(-MAX_IDS).join(" ") : text.length > MAX_CHARACTERS ? text.slice(0, MAX_CHARACTERS).replace(/\s\S*$/, "") : text;
}

const failedOn = ({ attempts }) => attempts.filter((attempt) => attempt.reason);
const distinct = (values) => [...new Set(values)].join(", ");

export async function load() {
  const query = $("#error-query").value.trim();
  const found = await get(`console/api/errors?${new URLSearchParams({ q: shortened(query) })}`);
  const { time, status, key, id, route } = COLUMNS;
  const model = ["Model", (request) => request.model, ".name.wide"];
  const errorColumns = [time, status, ["Error", (error) => error.code, ".name"], model, key, route, id];
  const upstream = ["Failed on", (request) => distinct(failedOn(request).map((call) => call.upstream)), ".name"];
  const reason = ["Reason", (request) => failedOn(request)[0]?.reason, ".name"];
  const outcome = [...status, ".wide"]; // On a phone, the reason matters more.
  const nothing = query
    ? empty("No failed request matches", "Each worker remembers its last 500. Search the log for older ones.")
    : empty("No failed requests", "They appear here, each with the id that its client was given.");
  const isNew = $("#errors-page").ariaBusy === "true";
  return () =>
    keepingPlace(() => {
      drawErrors(found.errors.length ? requestTable(errorColumns, found.errors) : nothing, isNew);
      $("#failed-calls").hidden = !found.failed_calls.length;
      drawCalls(requestTable([time, outcome, upstream, reason, model, key], found.failed_calls), isNew);
    });
}
