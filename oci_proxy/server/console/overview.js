// Live traffic, latency, the health of upstreams, and their quotas.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { $, empty, figure, fill, h, prose, state, table } from "./dom.js";
import { ago, clock, count, exact, percent, plural, seconds } from "./format.js";
import { COLUMNS, keepingPlace, requestTable, steadyList } from "./requests.js";

export const every = 2;

const HEALTH = { healthy: ["good", "Healthy"], degraded: ["warn", "Degraded"], down: ["bad", "Down"], idle: ["muted", "Idle"] };
const drawTraffic = chart($("#traffic-chart"), "Requests per five seconds");
const drawLatency = chart($("#latency-chart"), "Latency per five-second interval");
const drawRequests = steadyList($("#requests"), $("#requests-paused"));

export async function load() {
  const live = await get("console/api/overview");
  return () => keepingPlace(() => draw(live));
}

function draw(live) {
  const replica = live.replica ? ` of the replica ${live.replica}` : "";
  $("#scope").textContent = `The last five minutes on ${plural(live.workers, "worker")}${replica}.`;
  const troubles = [
    live.state_problem && `The state store cannot be used: ${live.state_problem}.`,
    live.reload_refused && "The last reload was refused, so the earlier settings still apply. `oci-proxy check` says why.",
  ];
  fill($("#notices"), troubles.map((text) => text && h("p.notice", prose(text))));
  fill($("#live"), figures(live));
  drawCharts(live);
  fill($("#upstreams"), live.upstreams.map((upstream) => upstreamCard(upstream, live.now)));
  $("#quotas").hidden = !live.quotas.length;
  fill($("#quota-list"), table(QUOTA_COLUMNS, live.quotas));
  const { time, status, model, key, api, route, tokens, firstToken, duration } = COLUMNS;
  const columns = [time, status, model, key, api, route, tokens, firstToken, duration];
  const advice = ["Point a client at the proxy from ", link("models"), ", or try the ", link("playground"), "."];
  drawRequests(live.requests.length ? requestTable(columns, live.requests) : empty("No requests yet", advice));
}

const link = (page) => h("a", { href: `#${page}` }, page[0].toUpperCase() + page.slice(1));

function figures({ total, caches, in_flight, streams, waiting, quota_waiting, memory_waiting }) {
  const tail = (time) => (time ? `median · p95 ${seconds(time)}` : "median");
  const waits = [[quota_waiting, "quota"], [waiting, "a place"], [memory_waiting, "memory"]].filter(([number]) => number);
  const cached = caches && h("div", `${percent(total.cache_hits, total.requests)} from the cache`);
  return [
    figure("Requests", count(total.requests), [plural(total.tokens, "token", count), cached]),
    figure("Errors", percent(total.errors, total.requests), `${count(total.errors)} failed`),
    figure("First token", seconds(total.first_token_p50), tail(total.first_token_p95)),
    figure("Duration", seconds(total.duration_p50), tail(total.duration_p95)),
    figure("In flight", count(in_flight), `${count(streams)} streaming`),
    figure(
      "Waiting",
      count(quota_waiting + waiting + memory_waiting),
      waits.map(([number, what]) => `${count(number)} for ${what}`).join(" · ") || "no queue",
    ),
  ];
}

function allowance(quota) {
  const units = ["requests", "tokens"].filter((unit) => quota?.[`${unit}_per_minute`] && [unit, "unknown", undefined].includes(quota.counts));
  return units.map((unit) => plural(Math.round(quota[`${unit}_per_minute`]), unit.slice(0, -1))).join(quota?.counts ? " or " : " and ") || null;
}

const QUOTA_COLUMNS = [
  ["Model", (quota) => quota.model, ".title"],
  ["Upstream", (quota) => quota.upstream],
  ["Learned, per minute", (quota) => allowance(quota.learned) ?? (quota.stated ? null : "still measuring")],
  ["Stated, per minute", (quota) => allowance(quota.stated)],
  ["Waiting", (quota) => (quota.waiting ? state("warn", exact(quota.waiting)) : "0"), ".number"],
];

function drawCharts({ steps, caches }) {
  const shared = { times: steps.map((step) => step.time), formatTime: clock };
  const series = (name, color, value) => ({ name, color, values: steps.map(value) });
  drawTraffic({
    ...shared,
    whole: true,
    format: count,
    nothing: "No requests in the last five minutes",
    series: [
      series("Served", "c0", (step) => step.requests - step.errors - step.cache_hits),
      ...(caches ? [series("From the cache", "c1", (step) => step.cache_hits)] : []),
      series("Failed", "bad", (step) => step.errors),
    ],
  });
  drawLatency({
    ...shared,
    lines: true,
    format: seconds,
    nothing: "No latency data yet",
    series: [
      series("Duration p95", "c2", (step) => step.duration_p95),
      series("Median", "c1", (step) => step.duration_p50),
      series("First token", "c0", (step) => step.first_token_p50),
    ],
  });
}

function upstreamCard(upstream, now) {
  const { name, reason, sign_in_problem, ejected, fix } = upstream;
  const served = upstream.last_success ? `last served ${ago(now - upstream.last_success)}` : "nothing served yet";
  const search = () => ($("#error-query").value = name);
  return h(
    "li.card",
    // The style sheet shows the second state in place of the first while the data is stale.
    h("div.row", h("strong", name), h("span.if-fresh", state(...HEALTH[upstream.health])), h("span.if-stale.muted", "Unknown")),
    h("p.muted", [upstream.region, `${count(upstream.in_flight)} in flight`, served].filter(Boolean).join(" · ")),
    reason && [
      h("p.reason", h("strong", reason), " ", prose(sign_in_problem), " ", prose(fix)),
      ejected.length > 0 && h("p.muted", `Out of rotation for ${ejected.slice(0, 3).join(", ")}${more(ejected)}.`),
      h("p", h("a", { href: "#errors", "data-id": name, onclick: search }, "See its failed calls")),
    ],
  );
}

const more = (models) => (models.length > 3 ? ` and ${models.length - 3} more` : "");
