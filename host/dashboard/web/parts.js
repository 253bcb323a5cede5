// What the pages are made of.

import { h } from "./dom.js";
import { number } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @typedef {Record<string, string>} Query */
/** @typedef {{user: string, namespaces: string[] | null, seesNodes: boolean}} Viewer */
/**
 * @template Row
 * @typedef {{total: number, rows: Row[]}} Rows
 */

/** A longer word may be broken anywhere, so that its table stays within its card. */
const LONG_WORD = /\S{28}/;
/** A text of up to this length, such as an amount with its unit, stays on one line. */
const SHORT_TEXT = 14;

/** @type {(page: string, query?: Record<string, string | number | undefined>) => string} */
export function address(page, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return `#${page}${search && "?"}${search}`;
}

/** @type {(page: string, object: {namespace: string, name: string}, text?: string) => Tag} */
export const link = (page, { namespace, name }, text = name) =>
  h("a", { href: address(page, { namespace, name }) }, text);

/** @type {(workload: {namespace: string, kind: string, name: string}, text?: string) => Tag} */
export const workloadLink = ({ namespace, kind, name }, text = `${kind}/${name}`) =>
  h("a", { href: address("workload", { namespace, kind, name }) }, text);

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
    good: /^(Running|Succeeded|Completed|Finished|Ready|Free)$/,
    bad: /^(Failed|Unknown|Not ready|Withdrawn|Unhealthy|Tainted|Evicted|Being evicted|Preempt|OOMKilled|Deadline)|Err|BackOff|Invalid/,
    busy: /^(Queued|Pending|Loading|Waiting|Starting|Init|Terminating)$/,
  };
  const tone = Object.entries(tones).find(([, words]) => words.test(word))?.[0] ?? "faint";
  return h("span", { class: `state ${tone}` }, word);
}

/** A message that may be a traceback keeps its lines.
 * @type {(text: string | null | undefined) => Part} */
export const lines = (text) => text && h("span", { class: "lines" }, text);

/** @type {(name: string, colour: string) => Tag} */
export const key = (name, colour) => h("span", {}, h("span", { class: `key ${colour}` }), name);

/** Links that set one field of the query. Each option is a value, or a value and its text.
 * @type {(label: string, page: string, query: Query, field: string, options: (string | [string, string])[], chosen: string | null | undefined) => Tag} */
export function choices(label, page, query, field, options, chosen) {
  const each = options.map((option) => {
    const [value, text] = typeof option === "string" ? [option, option] : option;
    return h(
      "a",
      { href: address(page, { ...query, [field]: value }), "aria-current": value === chosen && "true" },
      text,
    );
  });
  return h("nav", { "aria-label": label }, h("span", { class: "faint" }, label), each);
}

/** @type {(part: Part | Part[]) => string} */
function textOf(part) {
  if (Array.isArray(part)) return part.map(textOf).join(" ");
  return part && typeof part === "object" ? textOf(part.children) : String(part || "");
}

/** On a narrow screen each row is a block, in which every cell has its column's title.
 * @type {(title: string, content: Part | Part[]) => Tag} */
function cell(title, content) {
  const text = textOf(content);
  const isBlank = text.trim() === "" && content !== 0;
  const kind = isBlank ? "blank" : LONG_WORD.test(text) ? "long" : text.length <= SHORT_TEXT && "short";
  return h("td", { "data-title": title, class: kind }, h("div", {}, content));
}

/** @type {(all: Rows<unknown>) => Part} */
export const more = ({ rows, total }) =>
  total > rows.length && empty(`The first ${rows.length} of ${number(total)}. A search or a namespace narrows them.`);

/**
 * @template Row
 * @param {Row[] | Rows<Row>} all
 * @param {Record<string, (row: Row) => Part | Part[]> | [string, (row: Row) => Part | Part[]][]} columns
 * @param {Part} [otherwise]
 * @returns {Part[]}
 */
export function table(all, columns, otherwise) {
  const { rows, total } = Array.isArray(all) ? { rows: all, total: all.length } : all;
  if (total === 0) return [otherwise];
  const entries = Array.isArray(columns) ? columns : Object.entries(columns);
  const head = h(
    "tr",
    {},
    entries.map(([title]) => h("th", { scope: "col" }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      entries.map(([title, content]) => cell(title, content(row))),
    ),
  );
  return [h("table", { class: "list" }, h("thead", {}, head), h("tbody", {}, body)), more({ rows, total })];
}

/** What to say of an empty list, unless a filter has emptied it.
 * @type {(query: Query, text: string, command?: string) => Tag} */
export const none = (query, text, command) =>
  query.search
    ? empty("Nothing matches. Clear the search to see all.")
    : empty(query.namespace ? `In ${query.namespace}: ${text}` : text, command);
