// Live traffic, latency and the health of upstreams.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { $, clock, count, empty, figure, fill, h, percent, plural, seconds } from "./dom.js";
import { FAULTS, requestTable } from "./requests.js";

export const every = 2;

const HEALTH = { healthy: ["good", "Healthy"], degraded: ["warn", "Degraded"], down: ["bad", "Down"], idle: ["muted", "Idle"] };
const drawTraffic = chart($("#traffic-chart"), "Requests per five seconds");
const drawLatency = chart($("#latency-chart"), "Latency per five-second interval");

export async function load() {
  const live = await get("console/api/overview");
  return () => {
    const replica = live.replica ? ` of the replica ${live.replica}` : "";
    $("#scope").textContent = `The last five minutes, live, on ${plural(live.workers, "worker")}${replica}.`;
    $("#store-trouble").hidden = !live.state_problem;
    $("#store-trouble").textContent = `The state store cannot be used: ${live.state_problem}`;
    fill($("#live"), figures(live));
    drawCharts(live.steps);
    fill($("#upstreams"), live.upstreams.map((upstream) => upstreamCard(upstream, live.now)));
    const advice = ["Point a client at the proxy from ", link("models"), ", or try the ", link("playground"), "."];
    fill($("#requests"), live.requests.length ? requestTable(live.requests) : empty("No requests yet", advice));
  };
}

const link = (page) => h("a", { href: `#${page}` }, page[0].toUpperCase() + page.slice(1));

function figures({ total, in_flight, streams, waiting }) {
  const tail = (time) => (time ? `median · p95 ${seconds(time)}` : "median");
  return [
    figure("Requests", count(total.requests), plural(total.tokens, "token")),
    figure("Errors", percent(total.errors, total.requests), `${count(total.errors)} failed`),
    figure("First token", seconds(total.first_token_p50), tail(total.first_token_p95)),
    figure("Duration", seconds(total.duration_p50), tail(total.duration_p95)),
    figure("In flight", count(in_flight), `${count(streams)} streaming · ${count(waiting)} queued`),
  ];
}

function drawCharts(steps) {
  const shared = { times: steps.map((step) => step.time), formatTime: clock };
  const series = (name, color, value) => ({ name, color, values: steps.map(value) });
  drawTraffic({
    ...shared,
    whole: true,
    format: count,
    nothing: "No requests in the last five minutes",
    series: [series("Served", "c0", (step) => step.requests - step.errors), series("Failed", "bad", (step) => step.errors)],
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
  const [tone, word] = HEALTH[upstream.health];
  const problems = [
    upstream.sign_in_problem && `Cannot sign in: ${upstream.sign_in_problem}`,
    upstream.fault && `Last call: ${FAULTS[upstream.fault]}.`,
    upstream.ejected.length && `Out of rotation for ${upstream.ejected.slice(0, 3).join(", ")}${more(upstream.ejected)}.`,
  ].filter(Boolean);
  const served = upstream.last_success ? `last served ${ago(now - upstream.last_success)}` : "nothing served yet";
  return h(
    "li.card",
    h("div.row", h("strong", upstream.name), h(`span.state.${tone}`, word)),
    h("p.muted", [upstream.region, `${count(upstream.in_flight)} in flight`, served].filter(Boolean).join(" · ")),
    problems.length > 0 && h("p", problems.join(" ")),
  );
}

const more = (models) => (models.length > 3 ? ` and ${models.length - 3} more` : "");

function ago(time) {
  if (time < 60) return time < 10 ? "just now" : `${Math.round(time)} s ago`;
  return time < 3600 ? `${Math.round(time / 60)} min ago` : `${Math.round(time / 3600)} h ago`;
}
