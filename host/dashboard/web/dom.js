// Describes elements as data, and changes the page in place, so that focus, scrolling and selection
// outlast an update. A string only ever becomes a text node.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: Part[]}} Tag */
/** @typedef {Tag | string | number | false | null | undefined} Part */

const END_MARGIN_PX = 20;

/** @type {WeakMap<Node, Attributes>} */
const written = new WeakMap();

/** @type {(tag: string, attributes: Attributes, ...children: (Part | Part[])[]) => Tag} */
export const h = (tag, attributes, ...children) => ({ tag, attributes, children: children.flat() });

/** @type {(element: HTMLElement, attributes: Attributes) => void} */
function setAttributes(element, attributes) {
  const before = written.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (name === "value" && element instanceof HTMLInputElement) {
      // The address has what was typed without its outer spaces, which the typist may still need.
      if (element.value.trim() !== value) element.value = String(value ?? "");
      continue;
    }
    if (value === before[name]) continue;
    if (name === "style") element.style.cssText = String(value ?? "");
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  written.set(element, attributes);
}

/** Keeps the end in view. While the reader has scrolled up or selected something, the text stays as it is.
 * @type {(element: HTMLElement, tag: Tag) => void} */
function follow(element, tag) {
  const isTheSameLog = written.get(element)?.["data-follows"] === tag.attributes["data-follows"];
  const hasScrolledUp = element.scrollHeight - element.scrollTop - element.clientHeight > END_MARGIN_PX;
  const selection = getSelection();
  const hasSelection = selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
  const isPaused = isTheSameLog && (hasScrolledUp || hasSelection);
  setAttributes(element, { ...tag.attributes, "data-paused": isPaused });
  if (isPaused) return;
  patch(element, tag.children);
  element.scrollTop = element.scrollHeight;
}

/** @type {(parent: Element, parts: Part[]) => void} */
export function patch(parent, parts) {
  const old = [...parent.childNodes];
  parts.forEach((part, at) => {
    const tag = part && typeof part === "object" ? part : null;
    let node = old[at];
    if (node?.nodeName !== (tag?.tag.toUpperCase() ?? "#text")) {
      const fresh = tag ? document.createElement(tag.tag) : document.createTextNode("");
      if (node) node.replaceWith(fresh);
      else parent.append(fresh);
      node = fresh;
    }
    if (tag?.attributes["data-follows"] && node instanceof HTMLElement) follow(node, tag);
    else if (tag && node instanceof HTMLElement) {
      setAttributes(node, tag.attributes);
      patch(node, tag.children);
    } else {
      // An absent part keeps its place, so that its neighbours keep their elements.
      const text = part === false ? "" : String(part ?? "");
      if (node.nodeValue !== text) node.nodeValue = text;
    }
  });
  for (const node of old.slice(parts.length)) node.remove();
}
