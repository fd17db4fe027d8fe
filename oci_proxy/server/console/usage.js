// The ledger and the budgets. An admin sees everyone's, and any other person their own.

import { call, get, withoutId } from "./api.js";
import { budgetMeter } from "./budgets.js";
import { chart, sum, swatch } from "./chart.js";
import { $, figure, fill, h, prose, table } from "./dom.js";
import { count, exact, money, moneyFormat, percent, plural, utcDay, utcTime } from "./format.js";

export const every = 15;
export const forEveryone = true;

const COLORS = 5; // Any further names share one colour.
const GROUPS = { key: "Key", team: "Team", user: "End user", upstream: "Upstream" };
const MEASURES = {
  tokens: { of: (counts) => counts.input_tokens + counts.output_tokens, format: count, whole: true },
  requests: { of: (counts) => counts.requests, format: count, whole: true },
  cost: { of: (counts) => counts.cost ?? 0, format: (cost) => cost.toLocaleString("en", { maximumSignificantDigits: 3 }) },
};
const drawGroups = breakdown($("#usage-keys"));
const drawModels = breakdown($("#usage-models"));
let address; // of the report that the controls ask for

export async function load(about) {
  const { period, measure, by } = Object.fromEntries(new FormData($("#usage-choices")));
  address = `console/${about.admin ? "api/" : ""}usage?${period}&by=${by}`;
  const [usage, standing] = await Promise.all([get(address), about.admin ? get("console/api/budgets") : { budgets: [] }]);
  const style = usage.step === 3600 ? { weekday: "short", hour: "2-digit", minute: "2-digit" } : { day: "numeric", month: "short" };
  const formatTime = (time) => new Date(time * 1000).toLocaleString("en-GB", { ...style, timeZone: "UTC" });
  return () => {
    const { priced, times } = usage;
    const command = about.admin ? `, as in \`oci-proxy usage --${period.replace("=", " ")}\`` : "";
    fill($("#usage-window"), prose(`${about.admin ? "From" : "Your own, from"} ${utcTime(usage.start)} to ${utcTime(usage.end)} UTC${command}.`));
    $("#cost-choice").hidden = !priced;
    fill($("#usage-total"), figures(usage, about));
    drawGroups(GROUPS[by], usage.groups, MEASURES[measure], { times, formatTime }, priced);
    drawModels("Model", usage.models, MEASURES[measure], { times, formatTime }, priced);
    $("#budgets").hidden = !standing.budgets.length;
    fill($("#budget-list"), table(BUDGET_COLUMNS, standing.budgets.toSorted((a, b) => b.spent / b.limit - a.spent / a.limit)));
  };
}

function figures({ total, priced }, about) {
  const leftOut = total.unpriced_calls ? `leaves out ${plural(total.unpriced_calls, "unpriced call")}` : "at the set prices";
  return [
    figure("Requests", exact(total.requests), `${exact(total.estimated_requests)} with estimated tokens`),
    figure("Errors", exact(total.errors), `${percent(total.errors, total.requests)} of requests`),
    figure("Input tokens", exact(total.input_tokens), `${exact(total.cached_tokens)} cached by OCI`),
    figure("Output tokens", exact(total.output_tokens), `${exact(total.reasoning_tokens)} for reasoning`),
    figure("Cache hits", exact(total.cache_hits), `${percent(total.cache_hits, total.requests)} of requests`),
    figure("Cost", priced ? money(total.cost) : "unpriced", priced ? leftOut : prose(about.admin ? "set `prices` to see it" : "no prices are set")),
  ];
}

const BUDGET_COLUMNS = [
  ["Name", (budget) => budget.name, ".title"],
  ["Kind", (budget) => budget.holder],
  ["Renews (UTC)", (budget) => utcDay(budget.renews)],
  ["Spent", budgetMeter, ".full"],
];

function breakdown(card) {
  const draw = chart(card, "Usage over time");
  const list = card.appendChild(h("div.breakdown.stacked"));
  return (heading, groups, measure, axis, priced) => {
    card.querySelector("h2").textContent = `By ${heading.toLowerCase()}`;
    const ranked = groups
      .toSorted((a, b) => (a.name === null) - (b.name === null) || measure.of(b.total) - measure.of(a.total))
      .map((group, at) => ({
        ...group,
        name: group.name === null ? "All others" : group.name || `No ${heading.toLowerCase()}`,
        color: at < COLORS ? `c${at}` : "muted",
        values: group.steps.map(measure.of),
      }));
    const [series, rest] = [ranked.slice(0, COLORS), ranked.slice(COLORS)];
    const values = axis.times.map((_, at) => sum(rest.map((group) => group.values[at])));
    if (rest.length) series.push({ name: "Others", color: "muted", values });
    const formatExactly = measure.whole ? exact : money;
    draw({ ...axis, ...measure, formatExactly, series, noLegend: true, nothing: "Nothing in this period" });
    const cost = moneyFormat(ranked.map(({ total }) => total.cost));
    const isPartial = ({ total }) => total.cost && total.unpriced_calls;
    const columns = [
      [heading, swatch, ".title"],
      ["Requests", ({ total }) => exact(total.requests), ".number"],
      ["Input", ({ total }) => exact(total.input_tokens), ".number"],
      ["Output", ({ total }) => exact(total.output_tokens), ".number"],
      ...(priced ? [["Cost", (group) => `${isPartial(group) ? "≥ " : ""}${cost(group.total.cost)}`, ".number"]] : []),
    ];
    fill(list, ranked.length > 0 && table(columns, ranked), ranked.some(isPartial) && priced && h("p.muted.small", "≥ marks a cost that leaves out unpriced calls."));
  };
}

$("#usage-csv").onclick = async () => {
  $("#usage-problem").textContent = "";
  try {
    const href = URL.createObjectURL(await (await call(`${address}&format=csv`)).blob());
    h("a", { href, download: `usage-${$("#usage-choices").elements.period.value.split("=")[1]}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    $("#usage-problem").textContent = `The CSV could not be made. ${withoutId(error)}`;
  }
};
