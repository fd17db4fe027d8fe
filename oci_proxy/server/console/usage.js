// The ledger, by key and by model.

import { get } from "./api.js";
import { chart, sum, swatch } from "./chart.js";
import { $, count, figure, fill, h, money, percent, plural, table } from "./dom.js";

export const every = 15;

const COLORS = 5; // Any further names share one colour.
const MEASURES = {
  tokens: { of: (counts) => counts.input_tokens + counts.output_tokens, format: count, whole: true },
  requests: { of: (counts) => counts.requests, format: count, whole: true },
  cost: { of: (counts) => counts.cost, format: money },
};
const drawKeys = breakdown($("#usage-keys"), "Key");
const drawModels = breakdown($("#usage-models"), "Model");

export async function load() {
  const { period, measure } = Object.fromEntries(new FormData($("#usage-choices")));
  const usage = await get(`console/api/usage?period=${period}`);
  const style = period === "day" ? { timeStyle: "short" } : { day: "numeric", month: "short" };
  const formatTime = (time) => new Date(time * 1000).toLocaleString("en-GB", { ...style, timeZone: "UTC" });
  return () => {
    const { total, priced, times } = usage;
    $("#cost-choice").hidden = !priced;
    fill(
      $("#usage-total"),
      figure("Requests", count(total.requests), `${count(total.estimated_requests)} with estimated tokens`),
      figure("Errors", percent(total.errors, total.requests), `${count(total.errors)} failed`),
      figure("Input", count(total.input_tokens), plural(total.cached_tokens, "cached token")),
      figure("Output", count(total.output_tokens), plural(total.reasoning_tokens, "reasoning token")),
      figure("Cost", priced ? money(total.cost) : "–", priced ? "at your prices" : ["set ", h("code", "prices"), " to see it"]),
    );
    drawKeys(usage.keys, MEASURES[measure], { times, formatTime }, priced);
    drawModels(usage.models, MEASURES[measure], { times, formatTime }, priced);
  };
}

function breakdown(card, heading) {
  const draw = chart(card, `Usage by ${heading.toLowerCase()}`);
  const list = card.appendChild(h("div.breakdown"));
  return (groups, measure, axis, priced) => {
    const ranked = groups
      .toSorted((a, b) => (a.name === null) - (b.name === null) || measure.of(b.total) - measure.of(a.total))
      .map((group, at) => ({
        ...group,
        name: group.name === null ? "All others" : group.name || "No model",
        color: at < COLORS ? `c${at}` : "muted",
        values: group.steps.map(measure.of),
      }));
    const [series, rest] = [ranked.slice(0, COLORS), ranked.slice(COLORS)];
    const values = axis.times.map((_, at) => sum(rest.map((group) => group.values[at])));
    if (rest.length) series.push({ name: "Others", color: "muted", values });
    draw({ ...axis, ...measure, series, noLegend: true, nothing: "Nothing in this period" });
    const columns = [
      [heading, swatch, ".name"],
      ["Requests", ({ total }) => count(total.requests), ".number"],
      ["Input", ({ total }) => count(total.input_tokens), ".number.wide"],
      ["Output", ({ total }) => count(total.output_tokens), ".number"],
      ...(priced ? [["Cost", ({ total }) => money(total.cost), ".number"]] : []),
    ];
    fill(list, ranked.length > 0 && table(columns, ranked));
  };
}
