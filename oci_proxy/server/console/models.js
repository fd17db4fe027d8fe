// The model list, and how to call the chosen one.

import { listModels } from "./api.js";
import { $, copy, empty, fill, h, hasWords, prose } from "./dom.js";
import { count } from "./format.js";
import { preferModel } from "./playground.js";
import { snippets } from "./snippets.js";

export const forEveryone = true;

const TRAITS = { tools: "tools", vision: "image input", reasoning: "reasoning", dedicated: "dedicated" };
// People search by these words too.
const SYNONYMS = { tools: "function calling", vision: "vision images pictures", reasoning: "thinking", embedding: "embeddings", speech: "audio tts voice" };

let about;
let models = [];
let chosen;
let client = "curl";

export async function load(known) {
  const listed = await listModels(known);
  return () => {
    [about, models] = [known, listed];
    draw();
  };
}

function draw() {
  const shown = models.filter((model) => hasWords(searchedText(model), $("#model-query").value));
  chosen = shown.find((model) => model.id === chosen?.id) ?? shown[0];
  const nothing = models.length
    ? empty("No model matches", "Try part of a name, or a trait such as image or tools.")
    : empty("No models", "This key may use none. ", h("code", "oci-proxy check"), " tests each upstream.");
  fill($("#model-list"), shown.length ? shown.map(modelRow) : nothing);
  drawSetup();
}

function traits({ metadata }) {
  const flags = Object.keys(TRAITS).filter((flag) => metadata[flag]);
  return [metadata.kind, metadata.context && `${count(metadata.context)} context`, ...flags.map((flag) => TRAITS[flag])].filter(Boolean);
}

function searchedText(model) {
  const { aliases, description, kind } = model.metadata;
  const synonyms = Object.keys(SYNONYMS).filter((name) => model.metadata[name] || name === kind);
  return [model.id, ...aliases, description, ...traits(model), ...synonyms.map((name) => SYNONYMS[name])].join(" ");
}

const radio = (name, id, checked, onchange) => h("input", { type: "radio", name, checked, "data-id": id, onchange });

function modelRow(model) {
  const { aliases, description } = model.metadata;
  const choose = () => {
    chosen = model;
    draw();
  };
  return h(
    "label.model",
    radio("model", model.id, model === chosen, choose),
    h("strong", model.id),
    h("span.muted", traits(model).join(" · ")),
    aliases.length > 0 && h("span.muted", `Also called ${aliases.join(", ")}`),
    model.metadata.external && h("span.muted", "May run outside OCI"),
    description && h("span", description),
  );
}

function drawSetup() {
  $("#setup").hidden = !chosen;
  if (!chosen) return;
  const base = new URL(`.${about.prefix}`, location.href).href.replace(/\/$/, "");
  const texts = snippets(chosen, base, about.kind !== "local");
  const shown = client in texts ? client : "curl";
  const choose = (name) => () => {
    client = name;
    drawSetup();
  };
  fill($("#clients"), Object.keys(texts).map((name) => h("label", radio("client", name, name === shown, choose(name)), name)));
  $("#setup-title").textContent = chosen.id;
  $("#snippet").textContent = texts[shown];
  fill($("#snippet-key"), keyAdvice());
  $("#try").hidden = chosen.metadata.kind !== "chat" || !about.admin;
}

function keyAdvice() {
  if (about.kind === "local") return "This proxy has no keys, so the snippet needs none. Where a client insists on one, any text will do.";
  const keys = h("a", { href: "#keys" }, "Keys");
  return [prose("Set `OPENAI_API_KEY` to a key of this proxy, and not to one from OpenAI, Anthropic or OCI. It need not be an admin's. Make one under "), keys, "."];
}

$("#model-query").oninput = draw;
$("#copy-snippet").onclick = (event) => copy(event.target, $("#snippet").textContent, $("#snippet"));
$("#try").onclick = () => {
  preferModel(chosen.id);
  location.hash = "playground";
};
