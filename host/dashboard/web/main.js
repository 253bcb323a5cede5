// Signs in, follows the address, and asks for the page's data again and again.

import { h, patch } from "./dom.js";
import { moveBetweenTiles, nameFocusedTile, nodesPage } from "./nodes.js";
import { address, card, empty } from "./parts.js";
import { podPage, podsPage } from "./pods.js";
import { policiesPage } from "./policies.js";
import { queuePage } from "./queue.js";
import { sizingPage } from "./sizing.js";
import { historyPage, jobPage, tasksPage } from "./tasks.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Viewer} from "./parts.js" */
/** @typedef {{viewer: Viewer, pause: string | null, content: never}} Answer */
/** @typedef {{title: string, draw: (content: never, query: Query) => Part[], fields?: Record<string, string>, under?: string}} Page */

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30000;
const TYPING_MS = 200;
const FILTERS = { namespace: "Namespace", search: "Search" };
const THEMES = ["auto", "light", "dark"];

/** @type {Record<string, Page>} */
const PAGES = {
  nodes: { title: "Nodes", draw: nodesPage, fields: { pool: "Pool label" } },
  queue: { title: "Queue", draw: queuePage, fields: FILTERS },
  pods: { title: "Pods", draw: podsPage, fields: FILTERS },
  tasks: { title: "Tasks", draw: tasksPage, fields: FILTERS },
  history: { title: "History", draw: historyPage, fields: FILTERS },
  sizing: { title: "Sizing", draw: sizingPage, fields: FILTERS },
  policies: { title: "Policies", draw: policiesPage, fields: FILTERS },
  pod: { title: "Pod", draw: podPage, under: "pods" },
  task: { title: "Task", draw: jobPage, under: "tasks" },
  record: { title: "Record", draw: jobPage, under: "history" },
};

/** @type {{page?: string, answer?: Answer, content?: Part[], problem?: string, isSignedOut?: boolean}} */
let shown = {};
let asking = new AbortController();
let timer = 0;

/** @type {() => {name: string, query: Query}} */
function route() {
  const [name, search] = location.hash.slice(1).split("?");
  return { name: Object.hasOwn(PAGES, name) ? name : "nodes", query: Object.fromEntries(new URLSearchParams(search)) };
}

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

/** @type {() => void} */
function draw() {
  const { name, query } = route();
  const { title, fields = {}, under = name } = PAGES[name];
  const { answer, content, problem, isSignedOut } = shown;
  const [viewer, theme] = [answer?.viewer, localStorage.getItem("theme") ?? "auto"];
  const heading = PAGES[name].under ? `${title} ${query.namespace ?? "default"}/${query.name}` : title;
  const tabs = Object.entries(PAGES)
    .filter(([, page]) => !page.under)
    .map(([key, page]) =>
      h(
        "a",
        {
          href: address(key, { namespace: under === name ? query.namespace : "" }),
          "aria-current": key === under && "page",
        },
        page.title,
      ),
    );
  const inputs = Object.entries(fields).map(([field, label]) =>
    h(
      "label",
      {},
      label,
      h("input", {
        type: "search",
        name: field,
        value: query[field] ?? "",
        list: field === "namespace" && "namespaces",
      }),
    ),
  );
  const page = [
    h("div", { class: "row" }, h("h1", { tabindex: -1 }, heading), inputs),
    viewer?.namespaces?.length === 0 &&
      card("", empty("Your account may list pods in no namespace, so there is little to see.")),
    ...(content ?? [!problem && empty("Loading…")]),
  ];
  document.title = `${heading} · berth`;
  document.documentElement.dataset.theme = theme;
  const focused = document.activeElement?.closest("main a")?.getAttribute("href");
  patch(document.body, [
    h(
      "header",
      {},
      h("strong", {}, "berth"),
      h("nav", { "aria-label": "Pages" }, !isSignedOut && tabs),
      h("span", { class: "faint" }, viewer?.user),
      h("button", { id: "theme" }, `Theme: ${theme}`),
      !isSignedOut && h("button", { id: "sign-out" }, "Sign out"),
    ),
    h("p", { class: "notice bad", role: "alert" }, problem),
    h("p", { class: "notice busy", role: "status" }, answer?.pause),
    h("main", {}, isSignedOut ? signIn() : page),
    h(
      "datalist",
      { id: "namespaces" },
      viewer?.namespaces?.map((value) => h("option", { value })),
    ),
  ]);
  // A new row moves the others, and the focus must stay with its link.
  if (focused && document.activeElement?.getAttribute("href") !== focused) {
    [...(document.querySelector("main")?.querySelectorAll("a") ?? [])]
      .find((each) => each.getAttribute("href") === focused)
      ?.focus();
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  asking.abort();
  asking = new AbortController();
  const [{ name, query }, { signal }, began, token] = [
    route(),
    asking,
    performance.now(),
    sessionStorage.getItem("token"),
  ];
  try {
    const response = await fetch(`dashboard/data/${address(name, query).slice(1)}`, {
      headers: { Authorization: `Bearer ${token ?? ""}` },
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    const body = await response.json();
    if (response.ok)
      shown = {
        page: shown.page,
        answer: body,
        content: PAGES[name].draw(/** @type {Answer} */ (body).content, query),
      };
    else if (response.status === 401)
      shown = { isSignedOut: true, problem: token ? "That token is not accepted." : "" };
    else shown = { ...shown, content: response.status < 429 ? [] : shown.content, problem: body.message };
  } catch {
    if (signal.aborted) return;
    shown = { ...shown, problem: "berth does not answer, so this may be out of date. Trying again." };
  }
  draw();
  // A slow page is asked for less often, and a hidden one not at all.
  if (!shown.isSignedOut && !document.hidden)
    timer = setTimeout(refresh, Math.max(REFRESH_MS, 4 * (performance.now() - began)));
}

/** @type {() => void} */
function navigate() {
  const token = /^#token=(.*)/.exec(location.hash)?.[1];
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", "#nodes");
  }
  const { name, query } = route();
  const page = address(name, { name: query.name, node: query.node });
  const hasMoved = page !== shown.page;
  if (hasMoved) shown = { page, answer: shown.answer };
  draw();
  if (hasMoved && !document.activeElement?.closest("header")) document.querySelector("h1")?.focus();
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("focusin", nameFocusedTile);
addEventListener("keydown", moveBetweenTiles);
document.addEventListener("visibilitychange", () => document.hidden || refresh());

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.name)) return;
  const { name, query } = route();
  history.replaceState(null, "", address(name, { ...query, [target.name]: target.value.trim() }));
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const input = document.getElementById("token");
  if (!(input instanceof HTMLInputElement)) return;
  sessionStorage.setItem("token", input.value.replace(/^\s*Bearer\s|[^!-~]/g, ""));
  input.value = "";
  refresh();
});

addEventListener("click", ({ target }) => {
  const id = target instanceof HTMLElement && target.id;
  if (id === "theme") {
    localStorage.setItem(
      "theme",
      THEMES[(THEMES.indexOf(localStorage.getItem("theme") ?? "auto") + 1) % THEMES.length],
    );
    draw();
  } else if (id === "sign-out") {
    sessionStorage.removeItem("token");
    asking.abort();
    clearTimeout(timer);
    shown = { isSignedOut: true };
    draw();
  }
});

navigate();
