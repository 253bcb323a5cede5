// What the pages are made of.

import { h } from "./dom.js";
import { number } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @typedef {Record<string, string>} Query */
/** @typedef {{user: string, namespaces: string[] | null}} Viewer */
/** @typedef {{containers: string[], container?: string, text?: string, problem?: string}} Log */
/**
 * @template Row
 * @typedef {{total: number, rows: Row[]}} Rows
 */

/** @type {(page: string, query?: Record<string, string | number | undefined>) => string} */
export function address(page, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return `#${page}${search && "?"}${search}`;
}

/** @type {(page: string, object: {namespace: string, name: string}, text?: string) => Tag} */
export const link = (page, { namespace, name }, text = name) =>
  h("a", { href: address(page, { namespace, name }) }, text);

/** @type {(node: string | null | undefined) => Part} */
export const nodeLink = (node) => node && h("a", { href: address("pods", { node }) }, node);

/** @type {(title: string, ...content: (Part | Part[])[]) => Tag} */
export const card = (title, ...content) => h("section", {}, title && h("h2", {}, title), ...content);

/** @type {(text: string, command?: string) => Tag} */
export const empty = (text, command) => h("p", { class: "empty" }, text, " ", command && h("code", {}, command));

/** @type {(what: string) => Tag} */
export const forbidden = (what) => empty(`Your account may not list ${what}. An administrator can grant that.`);

/** @type {(part: number, ...text: Part[]) => Tag} */
export const meter = (part, ...text) =>
  h("span", {}, h("span", { class: "meter", style: `--part: ${Math.round(100 * (part || 0))}%` }), text);

/** @type {(name: string, value: Part) => Tag} */
export const figure = (name, value) =>
  h("div", {}, h("span", { class: "faint" }, name), h("span", { class: "figure" }, value));

/** @type {(hash: string | null | undefined) => Part} */
export const shortHash = (hash) => (hash ? h("code", { title: `sha256:${hash}` }, hash.slice(0, 12)) : "not loaded");

/** @type {(word: string) => Tag} */
export function state(word) {
  const tones = {
    good: /^(Running|Succeeded|Placed|Ready)$/,
    bad: /^(Failed|Unknown|Not ?[Rr]eady|Withdrawn)$/,
    busy: /^(Queued|Pending|Loading)$/,
  };
  const tone = Object.entries(tones).find(([, words]) => words.test(word))?.[0] ?? "faint";
  return h("span", { class: `state ${tone}` }, word);
}

/** Links that set one field of the query.
 * @type {(label: string, page: string, query: Query, field: string, options: string[], chosen: string | undefined) => Tag} */
export function choices(label, page, query, field, options, chosen) {
  const each = options.map((option) =>
    h("a", { href: address(page, { ...query, [field]: option }), "aria-current": option === chosen && "true" }, option),
  );
  return h("nav", { "aria-label": label }, each);
}

/**
 * @template Row
 * @param {Row[] | Rows<Row>} all
 * @param {Record<string, (row: Row) => Part | Part[]>} columns
 * @param {Part} [otherwise]
 * @returns {Part[]}
 */
export function table(all, columns, otherwise) {
  const { rows, total } = Array.isArray(all) ? { rows: all, total: all.length } : all;
  if (total === 0) return [otherwise];
  const head = h(
    "tr",
    {},
    Object.keys(columns).map((title) => h("th", { scope: "col" }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      Object.values(columns).map((cell) => h("td", {}, cell(row))),
    ),
  );
  return [
    h("table", {}, h("thead", {}, head), h("tbody", {}, body)),
    total > rows.length && empty(`The first ${rows.length} of ${number(total)}. A search or a namespace narrows them.`),
  ];
}

/** What to say of an empty list, unless a filter has emptied it.
 * @type {(query: Query, text: string, command?: string) => Tag} */
export const none = (query, text, command) =>
  query.search || query.namespace
    ? empty("Nothing matches. Clear the search or the namespace to see all.")
    : empty(text, command);

/** @type {(title: string, page: string, query: Query, log: Log, above?: Part) => Tag} */
export const logCard = (title, page, query, log, above) =>
  card(
    title,
    above,
    log.containers.length > 1 && choices("Container", page, query, "container", log.containers, log.container),
    log.text
      ? h("pre", { tabindex: 0, role: "log", "aria-live": "off" }, log.text)
      : empty(log.problem ?? "It has written nothing."),
  );
