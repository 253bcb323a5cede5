// What stands around every page: the tabs, the notices, the search boxes and the sign-in form.

import { h, patch } from "./dom.js";
import { PAGES, route, START } from "./pages.js";
import { address, card, choices, empty } from "./parts.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Viewer} from "./parts.js" */
/** @typedef {{viewer: Viewer, namespaces: string[], pause: string | null, notices: string[], now: number, content: never}} Answer */
/**
 * @typedef {object} View
 * @property {Answer} [answer] The last one, which may be for another page.
 * @property {Part[]} [content]
 * @property {string} [heading]
 * @property {string} [problem]
 * @property {boolean} [isSignedOut]
 */

/** With more, a viewer types a namespace's name in place of choosing it. */
const MAX_NAMESPACE_LINKS = 12;

/** @type {() => Part[]} */
const signIn = () => [
  h("h1", { tabindex: -1 }, "Sign in"),
  card(
    "",
    h(
      "form",
      { class: "row" },
      h("label", {}, "Token", h("input", { type: "password", id: "token", autocomplete: "off", required: true })),
      h("button", {}, "Sign in"),
    ),
    empty("On your own machine, open the link from", "berth dashboard"),
    empty(
      "On a cluster you see what your token may read. For a service account's:",
      "kubectl create token NAME -n NAMESPACE",
    ),
  ),
];

/** @type {(name: string, query: Query, viewer: Viewer | undefined) => Part[]} */
function tabs(name, { namespace }, viewer) {
  const current = PAGES[name].under ?? name;
  return Object.entries(PAGES)
    .filter(([key, page]) => key !== START && !page.under && (!page.needsNodes || viewer?.seesNodes !== false))
    .map(([key, page]) => {
      const href = address(key, { namespace: page.fields?.namespace && namespace });
      return h("a", { href, "aria-current": key === current && "page" }, page.title);
    });
}

/** @type {(name: string, query: Query, view: View) => string} */
function headingOf(name, query, view) {
  const { title, under, heading } = PAGES[name];
  if (!under || heading) return view.heading ?? title;
  return `${query.kind ?? title} ${query.namespace ?? "default"}/${query.name ?? ""}`;
}

/** @type {(name: string, query: Query, view: View) => Part[]} */
function body(name, query, view) {
  const { fields = {} } = PAGES[name];
  const own = view.answer?.viewer.namespaces;
  const inputs = Object.entries(fields).map(([field, label]) => {
    const input = h("input", {
      type: "search",
      name: field,
      value: query[field] ?? "",
      list: field === "namespace" && "namespaces",
    });
    return h("label", {}, label, input);
  });
  const offersLinks = fields.namespace && own && own.length > 0 && own.length <= MAX_NAMESPACE_LINKS;
  return [
    h("div", { class: "row" }, h("h1", { tabindex: -1 }, headingOf(name, query, view)), inputs),
    offersLinks && choices("Your namespaces", name, query, "namespace", [["", "All"], ...own], query.namespace ?? ""),
    own?.length === 0 && card("", empty("Your account may list pods in no namespace, so there is little to see.")),
    ...(view.content ?? [!view.problem && empty("Loading…")]),
  ];
}

/** `staleness` says how old the page is, if it is not fresh.
 * @type {(view: View, staleness: string) => void} */
export function draw(view, staleness) {
  const { name, query } = route();
  const { answer, problem, isSignedOut } = view;
  const theme = localStorage.getItem("theme") ?? "auto";
  document.title = `${headingOf(name, query, view)} · berth`;
  document.documentElement.dataset.theme = theme;
  const focused = document.activeElement?.closest("main a")?.getAttribute("href");
  const trouble = [problem, staleness, ...(answer?.notices ?? [])].filter(Boolean).join(" ");
  patch(document.body, [
    h(
      "header",
      {},
      h("strong", {}, "berth"),
      h("nav", { "aria-label": "Pages" }, !isSignedOut && tabs(name, query, answer?.viewer)),
      h("span", { class: "faint" }, answer?.viewer.user),
      h("button", { id: "theme" }, `Theme: ${theme}`),
      !isSignedOut && h("button", { id: "sign-out" }, "Sign out"),
    ),
    h("p", { class: "notice bad", role: "alert" }, trouble),
    h("p", { class: "notice busy", role: "status" }, answer?.pause),
    h("main", { class: staleness && "stale" }, isSignedOut ? signIn() : body(name, query, view)),
    h(
      "datalist",
      { id: "namespaces" },
      answer?.namespaces.map((value) => h("option", { value })),
    ),
  ]);
  // A new row moves the others, and the focus must stay with its link.
  if (focused && document.activeElement?.getAttribute("href") !== focused) {
    [...(document.querySelector("main")?.querySelectorAll("a") ?? [])]
      .find((each) => each.getAttribute("href") === focused)
      ?.focus({ preventScroll: true });
  }
}
