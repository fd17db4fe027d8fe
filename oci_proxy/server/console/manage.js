// The dialogs that make, change, rotate and delete keys and teams.

import { key as ownKey, send } from "./api.js";
import { closeDialog, showDialog, showForm } from "./dialog.js";
import { button, copy, h, reload } from "./dom.js";
import { readChanges, ruleFields, select } from "./rules.js";

const PATHS = { key: "admin/v1/keys", team: "admin/v1/teams", "own key": "me/keys" };
const OVERLAPS = [["3600", "An hour"], ["86400", "A day"], ["604800", "A week"], ["0", "No time: it has leaked"]];

const pathOf = (kind, { name }) => `${PATHS[kind]}/${encodeURIComponent(name)}`;
const nounOf = (kind) => (kind === "team" ? "team" : "key");
const isInUse = (about, key) => about?.kind === "key" && about.name === key.name;

function done() {
  closeDialog();
  reload();
}

export function create(kind, teams, about) {
  const isFirst = about?.kind === "local";
  const warning = isFirst && h("p.notice.mild", "Once there is a key, every request needs one. This tab will sign in with it.");
  showForm(`New ${nounOf(kind)}`, [warning, ruleFields(kind, { admin: isFirst }, teams)], "Create", async (fields) => {
    const made = await send("POST", PATHS[kind], { ...readChanges(fields), ...(fields.admin?.checked && { admin: true }) });
    if (isFirst) {
      ownKey.set(made.key);
      Object.assign(about, { kind: "key", name: made.name });
    }
    if (made.key) showSecret(made);
    else done();
  });
}

export function edit(kind, holder, teams) {
  showForm(`Edit ${holder.name}`, ruleFields(kind, holder, teams), "Save", async (fields) => {
    await send("PATCH", pathOf(kind, holder), readChanges(fields));
    done();
  });
}

export function rotate(kind, key, about) {
  const body = [h("p", "The key gets a new secret, and keeps its budget and its data."), select("The old secret still works for", "overlap", null, OVERLAPS)];
  showForm(`Rotate ${key.name}`, body, "Rotate", async (fields) => {
    const rotated = await send("POST", `${pathOf(kind, key)}/rotate`, { overlap_seconds: Number(fields.overlap.value) });
    if (isInUse(about, key)) ownKey.set(rotated.key);
    showSecret(rotated);
  });
}

export function remove(kind, holder, about) {
  const effect = kind === "team" ? "Only a team with no keys can be deleted." : "Programs that use it are refused from then on.";
  const text = `${effect} A new ${nounOf(kind)} of the same name inherits nothing.`;
  confirm(`Delete ${holder.name}?`, isInUse(about, holder) ? `You are signed in with this key. ${text}` : text, "Delete", pathOf(kind, holder));
}

export function removePerson({ id, name }) {
  const text = "Their sessions end and their keys are deleted. They can sign in again for as long as the provider lets them.";
  confirm(`Remove ${name}?`, text, "Remove", `admin/v1/people/${encodeURIComponent(id)}`);
}

function confirm(title, text, verb, path) {
  showForm(title, h("p", text), verb, () => send("DELETE", path).then(done), ".danger");
}

function showSecret({ name, key }) {
  const secret = h("pre.secret", { tabindex: 0, "aria-label": "Secret" }, key);
  const copyButton = button("Copy", null, () => copy(copyButton, key, secret), ".primary");
  copyButton.autofocus = true;
  const warning = h("p", "Copy it now. The proxy keeps only its hash, so it cannot be shown again.");
  showDialog(`The secret of ${name}`, warning, secret, h("div.row.end", button("Done", null, closeDialog), copyButton));
  reload();
}
