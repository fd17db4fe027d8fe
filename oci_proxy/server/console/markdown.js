// Shows a model's text. The proxy parses its Markdown into plain data, and only the elements named here are made of it.

import { send } from "./api.js";
import { h, listing } from "./dom.js";

const BLOCKS = ["p", "blockquote", "ul", "ol", "li", "table"]; // Each has a direction of its own.
const OTHERS = ["thead", "tbody", "tr", "th", "td", "strong", "em", "s"];
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

/** The tree, or nothing if the text is too long or the proxy does not answer. The text is then shown as it is. */
export const parse = (text) => send("POST", "console/api/markdown", { text }).then(({ nodes }) => nodes, () => undefined);

/** Goes by most words, since a browser goes by the first, and an Arabic sentence may well begin with "Python". */
function direction(text) {
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const balance = words.reduce((sum, word) => sum + (RIGHT_TO_LEFT.test(word) ? 1 : -1), 0);
  return balance > 0 ? "rtl" : balance < 0 ? "ltr" : "auto";
}

export const plain = (text) => text.split("\n").map((line) => h("div.line", { dir: direction(line) }, line));

export const formatted = (nodes) => nodes.map(element);

const wordsOf = (node) => (node.type === "text" ? node.text : (node.children ?? []).map(wordsOf).join(" "));

function element(node) {
  const { type, tag, text } = node;
  const children = formatted(node.children ?? []);
  if (type === "fence" || type === "code_block") return listing(node.info.split(" ")[0] || "text", text.replace(/\n$/, ""));
  if (type === "code_inline") return h("code", { dir: "ltr" }, text);
  if (type === "softbreak" || type === "hardbreak") return h("br");
  if (type === "hr") return h("hr");
  if (type === "image") return link(node.src, `Image: ${text || "untitled"}`); // Loading it would tell its host of the reply.
  if (type === "link") return link(node.href, children);
  if (type === "heading") return h("h4", { dir: direction(wordsOf(node)) }, children);
  if (OTHERS.includes(tag)) return h(tag, children);
  if (!BLOCKS.includes(tag)) return [text, children];
  const block = h(tag, { dir: tag !== "li" && direction(wordsOf(node)), start: node.start }, children);
  return tag === "table" ? h("div.scrolls", { tabindex: 0 }, block) : block;
}

/** The host stands beside the words, so that they cannot pass a link off as another. */
function link(href, words) {
  const url = URL.canParse(href) && new URL(href);
  if (!url || !["http:", "https:"].includes(url.protocol)) return [words, ` (${href})`];
  return [h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, words), h("bdi.muted", ` (${url.host})`)];
}
