// The fields of a key or a team: how a form shows them and reads them back, and how a table sums them up.

import { h } from "./dom.js";
import { exact, money } from "./format.js";

const LIMITS = { requests_per_minute: "Requests per minute", tokens_per_minute: "Tokens per minute", max_concurrent: "Max in flight" };

const input = (label, name, value, more) => h("label", label, h("input", { name, value, autocomplete: "off", spellcheck: "false", ...more }));
const number = (label, name, value, more) => input(label, name, value, { type: "number", min: 1, placeholder: "no limit", ...more });
const tick = (label, name, checked) => h("label.tick", h("input", { type: "checkbox", name, checked: Boolean(checked) }), label);
const list = (label, name, values, placeholder) => input(label, name, values?.join(", "), { placeholder });

export function select(label, name, chosen, options) {
  return h("label", label, h("select", { name }, options.map(([value, text = value]) => h("option", { value, selected: value === chosen }, text))));
}

/** `kind` is "key", "team" or "own key", for which a person may set less. `old` has no name if it is new. */
export function ruleFields(kind, old, teams = []) {
  const { budget } = old;
  const expires = old.expires && new Date(old.expires).toISOString().slice(0, 16);
  return [
    !old.name && input("Name", "name", null, { required: true, maxlength: 100 }),
    kind === "key" && h(
      "div.row.even",
      select("Team", "team", old.team, [["", "None"], ...[...new Set([...teams.map(({ name }) => name), old.team])].filter(Boolean).map((name) => [name])]),
      select("Priority", "priority", old.priority ?? "normal", [["high"], ["normal"], ["low"]]),
    ),
    list("Models or patterns, with commas between", "models", old.models, "all that are allowed"),
    h("div.row.even", Object.entries(LIMITS).map(([name, label]) => number(label, name, old[name]))),
    h(
      "div.row.even",
      number("Budget in tokens", "tokens", budget?.tokens),
      number("Budget in money", "cost", budget?.cost, { min: 0, step: "any" }),
      select("Budget renews", "period", budget?.period, [["monthly"], ["daily"]]),
    ),
    h(
      "div.row.even",
      kind !== "own key" && list("Only these upstreams", "upstreams", old.upstreams, "all"),
      kind !== "team" && input("Expires (UTC)", "expires", expires, { type: "datetime-local" }),
    ),
    kind !== "own key" && tick("May use models that run outside OCI", "external_models", old.external_models ?? true),
    kind === "team" && tick("Its keys share their entries in the cache", "share_cache", old.share_cache),
    kind === "key" && tick("Admin: may use this console and manage keys", "admin", old.admin),
    kind === "key" && old.name && tick("Disabled: refused until this is cleared", "disabled", old.disabled),
  ];
}

function valueOf({ name, type, value, checked }) {
  if (type === "checkbox") return checked;
  if (!value.trim()) return null;
  if (type === "number") return Number(value);
  if (type === "datetime-local") return `${value}Z`;
  return ["models", "upstreams"].includes(name) ? value.split(",").map((part) => part.trim()).filter(Boolean) : value.trim();
}

function isChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
  return field.value !== field.defaultValue;
}

/** Only what the viewer changed, so that saving neither undoes another's change nor rounds a value. Null clears one. */
export function readChanges(fields) {
  const changed = [...fields].filter((field) => field.name && isChanged(field));
  const { tokens, cost, period, ...changes } = Object.fromEntries(changed.map((field) => [field.name, valueOf(field)]));
  if ([tokens, cost, period].every((value) => value === undefined)) return changes;
  const budget = { tokens: valueOf(fields.tokens), cost: valueOf(fields.cost), period: fields.period.value };
  return { ...changes, budget: budget.tokens === null && budget.cost === null ? null : budget };
}

export function ruleSummary(holder) {
  const parts = [
    holder.models && (holder.models.join(", ") || "no models"),
    holder.upstreams && `only on ${holder.upstreams.join(", ")}`,
    holder.external_models === false && "only models in OCI",
    holder.requests_per_minute && `${exact(holder.requests_per_minute)} requests/min`,
    holder.tokens_per_minute && `${exact(holder.tokens_per_minute)} tokens/min`,
    holder.max_concurrent && `${exact(holder.max_concurrent)} in flight`,
    holder.priority && holder.priority !== "normal" && `${holder.priority} priority`,
    holder.share_cache && "shared cache",
  ];
  return parts.filter(Boolean).join(" · ") || null;
}

export function budgetSummary({ budget }) {
  const caps = [budget?.tokens && `${exact(budget.tokens)} tokens`, budget?.cost && `${money(budget.cost)} in cost`];
  return budget ? `${caps.filter(Boolean).join(" and ")}, ${budget.period}` : null;
}
