// How much of a budget is spent.

import { h } from "./dom.js";
import { exact, money, percent } from "./format.js";

const NEARLY_SPENT = 0.8;

export function budgetMeter({ spent, limit, unit, period }) {
  const amount = unit === "cost" ? `${money(spent)} of ${money(limit)} in cost` : `${exact(spent)} of ${exact(limit)} tokens`;
  const tone = spent >= limit ? "bad" : spent >= NEARLY_SPENT * limit ? "warn" : "c0";
  return h(
    "div.meter",
    h("div.row", h("span", `${amount} ${period.length > "2026-12".length ? "today" : "this month"}`), h(`span.${tone === "c0" ? "muted" : tone}`, percent(spent, limit))),
    h("div.track", spent > 0 && h(`i.${tone}`, { style: { width: `${Math.min(100, (100 * spent) / limit)}%` } })),
  );
}
