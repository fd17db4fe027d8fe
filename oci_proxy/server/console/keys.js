// Keys, teams and people for an admin, and their own keys for anyone else.

import { get } from "./api.js";
import { budgetMeter } from "./budgets.js";
import { $, button, empty, h, hasWords, replace, state, table } from "./dom.js";
import { exact, plural, utcDay, utcTime } from "./format.js";
import { create, edit, remove, removePerson, rotate } from "./manage.js";
import { budgetSummary, ruleSummary } from "./rules.js";

export const forEveryone = true;

let data;

export async function load(about) {
  const paths = about.admin ? ["admin/v1/keys", "admin/v1/teams", "admin/v1/people", "console/api/budgets"] : ["me/keys"];
  const [keys, teams, people, standing] = await Promise.all(paths.map(get));
  return () => {
    data = { about, keys: keys.data, teams: teams?.data ?? [], people: people?.data ?? [], budgets: standing?.budgets ?? [] };
    draw();
  };
}

function draw() {
  const { about, keys, teams, people } = data;
  const query = $("#key-query").value;
  const matching = (rows) => rows.filter((row) => hasWords([row.name, row.team, row.hint].join(" "), query));
  const listOf = (columns, rows, nothing) => (matching(rows).length ? table(columns, matching(rows)) : rows.length ? empty("No match", "Try part of a name.") : nothing);
  $("#keys-scope").textContent = about.admin ? "A change reaches every worker and replica within two seconds." : ownScope(about);
  $("#new-key").hidden = !about.admin && !about.max_keys;
  $("#teams").hidden = !about.admin;
  $("#people").hidden = !people.length;
  const advice = about.kind === "local" ? "With no keys, only this machine is served. Make an admin key first." : "A key lets a program call the proxy.";
  replace($("#key-list"), listOf(keyColumns(), keys, empty("No keys yet", advice)));
  replace($("#team-list"), listOf(TEAM_COLUMNS, teams, empty("No teams yet", "A team's keys share its limits, budget and models.")));
  replace($("#people-list"), listOf(PEOPLE_COLUMNS, people));
}

function ownScope({ team, max_keys, key_days }) {
  const own = max_keys ? `You may have ${plural(max_keys, "key")}, each for up to ${plural(key_days, "day")}.` : "You may not make keys.";
  const rules = team && [ruleSummary(team), budgetSummary(team)].filter(Boolean).join(" · ");
  return team ? `${own} Your team is ${team.name}${rules ? `, whose rules apply as well: ${rules}` : ""}.` : own;
}

function keyState({ disabled, expires, overlap_ends }) {
  if (disabled) return state("muted", "Disabled");
  if (expires && new Date(expires) <= new Date()) return [state("bad", "Expired"), h("small", utcDay(expires))];
  const overlaps = overlap_ends && new Date(overlap_ends) > new Date();
  return [state("good", "Active"), expires && h("small", `until ${utcDay(expires)}`), overlaps && h("small", `old secret until ${utcTime(overlap_ends)} UTC`)];
}

function budgetOf(noun) {
  return (holder) => {
    const standings = data.budgets.filter((budget) => budget.holder === noun && budget.name === holder.name);
    return standings.length ? standings.map(budgetMeter) : budgetSummary(holder);
  };
}

/** Each button is named for its row, since a screen reader may list them all. */
function actions(noun, holder, choices) {
  if (holder.source === "config") return h("span.muted", "Set in the config");
  const buttons = Object.entries(choices).filter(([, does]) => does).map(([label, does]) => {
    const one = button(label, `${label} ${noun} ${holder.name}`, does, ".plain");
    one.ariaLabel = `${label} ${holder.name}`;
    return one;
  });
  return h("div.actions", buttons);
}

function keyColumns() {
  const { about, teams } = data;
  const kind = about.admin ? "key" : "own key";
  const choices = (key) => ({
    Edit: about.admin && (() => edit(kind, key, teams)),
    Rotate: () => rotate(kind, key, about),
    Delete: () => remove(kind, key, about),
  });
  return [
    ["Name", (key) => [h("strong", key.name), key.admin && h("span.tag", "admin"), key.hint && h("small.mono", key.hint)], ".title"],
    ["State", keyState],
    ["Team", (key) => key.team, ".wraps"],
    ["Rules", ruleSummary, ".wraps.full"],
    ["Budget", budgetOf("key"), ".wraps.full"],
    ["Actions", (key) => actions("key", key, choices(key)), ".last"],
  ];
}

const TEAM_COLUMNS = [
  ["Name", (team) => h("strong", team.name), ".title"],
  ["Keys", (team) => exact(data.keys.filter((key) => key.team === team.name).length)],
  ["Rules", ruleSummary, ".wraps.full"],
  ["Budget", budgetOf("team"), ".wraps.full"],
  ["Actions", (team) => actions("team", team, { Edit: () => edit("team", team), Delete: () => remove("team", team) }), ".last"],
];

const PEOPLE_COLUMNS = [
  ["Name", (person) => [h("strong", person.name), person.admin && h("span.tag", "admin")], ".title"],
  ["Team", (person) => person.team, ".wraps"],
  ["Keys", (person) => exact(data.keys.filter((key) => key.person === person.id).length)],
  ["Groups", (person) => person.groups.join(", ") || null, ".wraps.full"],
  ["Actions", (person) => actions("person", person, { Remove: () => removePerson(person) }), ".last"],
];

$("#key-query").oninput = () => data && draw();
$("#new-key").onclick = () => data && create(data.about.admin ? "key" : "own key", data.teams, data.about);
$("#new-team").onclick = () => create("team");
