// Who changed which key, team or limit.

import { get } from "./api.js";
import { $, empty, fill, h, reload, table } from "./dom.js";
import { when } from "./format.js";

const VERBS = { create: "Created", update: "Changed", rotate: "Rotated", delete: "Deleted", unlock: "Unlocked" };
const WAYS = { api: "by the API", command: "by a command", start: "config at start", reload: "by a reload", "sign-in": "by signing in" };

let befores = []; // Each step to older entries adds where its page begins.
let filter;
let next;

export async function load() {
  const wanted = String(new URLSearchParams([...new FormData($("#audit-choices"))].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value)));
  if (wanted !== filter) [filter, befores] = [wanted, []];
  const page = await get(`admin/v1/audit?${[filter, befores.length && `before=${encodeURIComponent(befores.at(-1))}`].filter(Boolean).join("&")}`);
  return () => {
    const nothing = filter ? empty("No change matches", "Give a whole name.") : empty("No changes yet", "Changes to keys, teams and limits appear here.");
    fill($("#audit-list"), page.data.length ? table(COLUMNS, page.data) : nothing);
    next = page.next;
    $("#audit-older").hidden = !next;
    $("#audit-newer").hidden = !befores.length;
  };
}

const shown = (value) => (value == null ? "none" : typeof value === "string" ? value : JSON.stringify(value));

function changes({ action, changes: changed }) {
  const line = ([name, { from, to }]) => {
    const values = action === "create" ? shown(to) : action === "delete" ? shown(from) : `${shown(from)} → ${shown(to)}`;
    return h("div", h("code.muted", name), " ", values);
  };
  const lines = Object.entries(changed ?? {}).filter(([name]) => name !== "name" || action === "update");
  return lines.length ? lines.map(line) : null;
}

const COLUMNS = [
  ["What", ({ action, kind, name }) => [`${VERBS[action] ?? action} ${kind} `, h("strong", name)], ".title"],
  ["When", (entry) => when(entry.time)],
  ["Who", ({ actor, via, address }) => [actor, h("small", [WAYS[via] ?? via, address].filter(Boolean).join(" from "))], ".wraps"],
  ["Changes", changes, ".wraps.full"],
];

$("#audit-choices").onsubmit = (event) => event.preventDefault();
$("#audit-older").onclick = () => {
  if (next !== befores.at(-1)) befores.push(next);
  reload();
};
$("#audit-newer").onclick = () => {
  befores.pop();
  reload();
};
