// Moving between pages, and keeping the open one fresh or saying that it is not.
// A page has `load(about)`, which fetches and returns a function that draws. It may have `every`, in seconds, and
// `forEveryone`, without which only an admin sees it.

import { SILENT, get, withoutId } from "./api.js";
import * as audit from "./audit.js";
import * as batches from "./batches.js";
import { $ } from "./dom.js";
import * as errors from "./errors.js";
import { clock } from "./format.js";
import * as keys from "./keys.js";
import * as models from "./models.js";
import * as overview from "./overview.js";
import * as playground from "./playground.js";
import { askToSignIn, identify, isRefusal } from "./session.js";
import * as usage from "./usage.js";

const PAGES = { overview, usage, errors, batches, keys, audit, models, playground };
const RETRY_SECONDS = 3;
const HEARTBEAT_SECONDS = 1.5;
const PATIENCE_SECONDS = 2;
const STORED_THEME = "oci-proxy theme";

let about; // After sign-in, this holds the version, the API's prefix and who is signed in.
let timer;
let latest = 0; // Loads are numbered, so that a slow answer cannot overwrite a newer one.
let failure; // Why the last load failed.
let isSilent = false;
const drawnAt = {};

const isOffered = (name) => Object.hasOwn(PAGES, name) && Boolean(about?.admin || (about && PAGES[name].forEveryone));
const currentPage = () => [location.hash.slice(1), ...Object.keys(PAGES)].find(isOffered);

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  let wait = RETRY_SECONDS;
  try {
    const known = about ?? (await identify());
    if (turn !== latest) return;
    about = known;
    const name = showPage();
    const draw = await PAGES[name].load(about);
    if (turn !== latest) return;
    draw();
    $(`#${name}-page`).ariaBusy = "false";
    [drawnAt[name], failure, wait] = [Date.now() / 1000, undefined, PAGES[name].every];
  } catch (error) {
    if (turn !== latest) return;
    if (isRefusal(error)) return signedOut(error);
    failure = withoutId(error);
  }
  showTrouble();
  if (wait && !document.hidden) timer = setTimeout(refresh, wait * 1000);
}

/** What is drawn answers another question than the one that the controls show, so it is hidden until the load ends. */
function startAfresh() {
  if (about) $(`#${currentPage()}-page`).ariaBusy = "true";
  refresh();
}

/** A frozen proxy fails no request, and a report may be slow by rights, so a small request tells the two apart. */
async function heartbeat() {
  if (about && !document.hidden) {
    const late = setTimeout(setSilent, PATIENCE_SECONDS * 1000, true);
    const error = await get("console/about").then(() => undefined, (error) => error);
    clearTimeout(late);
    if (error && isRefusal(error)) signedOut(error);
    setSilent(Boolean(error && !error.code));
  }
  setTimeout(heartbeat, HEARTBEAT_SECONDS * 1000);
}

function setSilent(value) {
  const hasRecovered = isSilent && !value;
  isSilent = value;
  if (hasRecovered && about) refresh(); // The warning stays until there are new figures.
  else if (value) showTrouble();
}

function showTrouble() {
  const problem = isSilent ? SILENT : failure;
  const name = currentPage();
  const isShown = drawnAt[name] && name !== "playground" && $(`#${name}-page`).ariaBusy !== "true";
  const text = problem ? `${problem} ${isShown ? `What you see is from ${clock(drawnAt[name])}. ` : ""}Trying again…` : "";
  if ($("#trouble").textContent !== text) $("#trouble").textContent = text; // A screen reader would repeat it.
  $("main").classList.toggle("stale", Boolean(problem));
}

function showPage() {
  const name = currentPage();
  for (const link of document.querySelectorAll("nav a")) {
    const open = link.hash === `#${name}`;
    link.hidden = !isOffered(link.hash.slice(1));
    $(`${link.hash}-page`).hidden = !open;
    link.ariaCurrent = open ? "page" : null;
    if (open) document.title = `${link.textContent} · oci-proxy`;
  }
  $("nav").hidden = !about;
  $("#sign-in").hidden = Boolean(about);
  $("#sign-out").hidden = !about || about.kind === "local";
  $("#who").textContent = about?.kind === "local" ? "" : (about?.name ?? "");
  $("#version").textContent = about?.version ?? "";
  return name;
}

async function signedOut(error) {
  latest++;
  clearTimeout(timer);
  [about, failure, isSilent] = [undefined, undefined, false];
  $("dialog").close();
  await askToSignIn(error, showPage);
  showTrouble();
}

$("#theme").onclick = () => {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  localStorage.setItem(STORED_THEME, style.colorScheme);
};

/** The first click of two often puts another button under the pointer, so the second is ignored. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button, dialog") || event.target.closest("label, summary")) return;
  event.preventDefault();
  event.stopPropagation();
}

document.documentElement.style.colorScheme = localStorage.getItem(STORED_THEME) ?? "";
for (const control of document.querySelectorAll("[data-reloads]")) control.oninput = startAfresh;
addEventListener("click", ignoreSecondClick, true);
addEventListener("hashchange", startAfresh);
addEventListener("outdated", refresh);
document.addEventListener("visibilitychange", () => about && !document.hidden && refresh());
refresh();
heartbeat();
