// Building elements. Strings always become text nodes, and the page's policy forbids parsing any as HTML.

export const $ = (selector) => document.querySelector(selector);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("p.muted", {title: "x"}, "text"): an element with its classes, attributes and children. */
export function h(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const svg = ["svg", "path"].includes(tag);
  const element = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Replaces the children if they differ, and gives the focus back to the one with the same `data-id`. */
export function fill(parent, ...children) {
  const fresh = h("div", ...children).childNodes;
  const old = parent.childNodes;
  if (fresh.length === old.length && [...fresh].every((node, at) => node.isEqualNode(old[at]))) return;
  replace(parent, ...fresh);
}

/** Replaces the children even if they look the same, since their handlers may hold newer data. */
export function replace(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.id;
  parent.replaceChildren(...present(children));
  if (focused) focusOn(parent, focused);
}

export function focusOn(parent, id) {
  const same = parent.querySelector(`[data-id="${CSS.escape(id)}"]`);
  (same ?? parent.querySelector("[data-id]"))?.focus({ preventScroll: true });
}

/** Each column is [heading, function of a row, classes]. On a phone, a `.stacked` table puts headings in its cells. */
export function table(columns, rows, rowAttributes = () => ({})) {
  const head = columns.map(([heading, , classes = ""]) => h(`th${classes}`, { scope: "col" }, heading));
  const cell = (label, content, classes) => h(`td${classes}${content == null ? ".blank" : ""}`, { "data-label": label }, content ?? "–");
  const cells = (row) => columns.map(([label, read, classes = ""]) => cell(label, read(row), classes));
  return h("table", h("thead", h("tr", head)), h("tbody", rows.map((row) => h("tr", rowAttributes(row), cells(row)))));
}

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const figure = (name, value, note) => h("div", h("dt", name), h("dd", value), h("dd.note", note));
export const facts = (pairs) => h("dl.facts", pairs.map(([name, value]) => value && [h("dt", name), h("dd", value)]));

/** Copies the text. Without HTTPS there is no clipboard to write to, so it selects what shows the text instead. */
export async function copy(button, text, shownIn) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(shownIn);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = label), 1500);
}

export const button = (label, id, onclick, kind = "") => h(`button${kind}`, { type: "button", "data-id": id, onclick }, label);
export const state = (tone, word) => h(`span.state.${tone}`, word);

/** The proxy's own sentences put settings and commands between backticks. */
export const prose = (text) => text?.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

/** A heading, a Copy button and the text, which is copied as `exact` and shown as `shown`. */
export function listing(title, exact, shown = exact, label = "Copy") {
  const text = h("pre", { tabindex: 0, dir: "ltr" }, shown);
  return h("div.listing", h("div.row", h("span", title), button(label, null, (event) => copy(event.target, exact, text))), text);
}

/** Whether each word of the query is in the text. A number must stand alone, so that 4 does not find 405b. */
export function hasWords(text, query) {
  const found = (word) => (/^\d+$/.test(word) ? new RegExp(`(?<![\\d]|\\d\\.)${word}(?!\\d)`).test(text) : text.toLowerCase().includes(word));
  return query.toLowerCase().split(/[\s,]+/).every(found);
}

/** Asks for the open page to be loaded again. */
export const reload = () => dispatchEvent(new Event("outdated"));
