// Signing in, moving between pages, and keeping the open one fresh.
// A page has `load(about)`, which fetches and returns a function that draws, and may have `every`, in seconds.

import { get, key } from "./api.js";
import { $ } from "./dom.js";
import * as models from "./models.js";
import * as overview from "./overview.js";
import * as playground from "./playground.js";
import * as errors from "./requests.js";
import * as usage from "./usage.js";

const PAGES = { overview, usage, errors, models, playground };
const RETRY_SECONDS = 3;
const STORED_THEME = "oci-proxy theme";

let about; // After sign-in, this holds the version, the API's prefix and the key's name.
let timer;
let latest = 0; // Loads are numbered, so that a slow answer cannot overwrite a newer one.

function currentPage() {
  const name = location.hash.slice(1);
  return Object.hasOwn(PAGES, name) ? name : "overview";
}

async function refresh() {
  clearTimeout(timer);
  const page = PAGES[currentPage()];
  const turn = ++latest;
  let wait = page.every;
  try {
    const known = about ?? (await get("console/api/overview"));
    if (turn !== latest) return;
    about = known;
    showPage();
    const draw = await page.load(about);
    if (turn !== latest) return;
    draw();
    $("#trouble").hidden = true;
  } catch (error) {
    if (turn !== latest) return;
    if (["invalid_api_key", "admin_required"].includes(error.code)) return askForKey(error);
    $("#trouble").textContent = `${withoutId(error)} Trying again…`;
    $("#trouble").hidden = false;
    wait = RETRY_SECONDS;
  }
  if (wait && !document.hidden) timer = setTimeout(refresh, wait * 1000);
}

const withoutId = (error) => error.message.replace(/ Request id: \w+$/, "");

function showPage() {
  const name = about && currentPage();
  for (const link of document.querySelectorAll("nav a")) {
    const open = link.hash === `#${name}`;
    $(`${link.hash}-page`).hidden = !open;
    link.ariaCurrent = open ? "page" : null;
    if (open) document.title = `${link.textContent} · oci-proxy`;
  }
  $("nav").hidden = !about;
  $("#sign-in").hidden = Boolean(about);
  $("#sign-out").hidden = !about?.key;
  $("#version").textContent = about?.version ?? "";
}

function askForKey(error) {
  const problem = error.code === "admin_required" ? "That key is not an admin key." : withoutId(error);
  $("#sign-in-problem").textContent = key.get() ? problem : "";
  key.forget();
  about = undefined;
  showPage();
  $("#trouble").hidden = true;
  $("#request").close();
  $("#sign-in input").focus();
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  key.set($("#sign-in input").value.trim());
  event.target.reset();
  refresh();
};

$("#sign-out").onclick = () => {
  key.forget();
  location.reload();
};

$("#theme").onclick = () => {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  localStorage.setItem(STORED_THEME, style.colorScheme);
};

document.documentElement.style.colorScheme = localStorage.getItem(STORED_THEME) ?? "";
$("#usage-choices").onchange = $("#error-query").oninput = refresh;
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => about && !document.hidden && refresh());
refresh();
