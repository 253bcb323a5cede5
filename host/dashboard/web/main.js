// Signs in, follows the address, and asks for the page's data again and again.

import { moveBetweenTiles, nameFocusedTile } from "./nodes.js";
import { landing, PAGES, route, START } from "./pages.js";
import { address } from "./parts.js";
import { draw } from "./shell.js";
import { duration, setClock } from "./words.js";

/** @import {Answer, View} from "./shell.js" */

const REFRESH_MS = 2000;
const LONGEST_REFRESH_MS = 10000;
/** A page says how old it is once it has waited this long for a newer one. */
const PATIENCE_MS = 4000;
const TIMEOUT_MS = 30000;
const TYPING_MS = 200;
const THEMES = ["auto", "light", "dark"];
/** If one of these changes, what is on the page no longer belongs to the address. */
const SUBJECT_FIELDS = ["namespace", "kind", "name", "node", "search"];

/** @type {View} */
let view = {};
let subject = "";
let asking = new AbortController();
let timer = 0;
/** When the content came, and since when newer content has been asked for. */
let answeredAt = 0;
let waitingSince = 0;
let lastAnswerTook = 0;

/** How far each entry of the browser's history was scrolled. @type {Map<number, number>} */
const scrolls = new Map();
let entry = 0;
/** Where to scroll once the page has its content. @type {number | undefined} */
let pendingScroll;

/** @type {() => string} */
function staleness() {
  const isLate = waitingSince > 0 && (Boolean(view.problem) || Date.now() - waitingSince > PATIENCE_MS);
  if (!isLate || view.isSignedOut) return "";
  const cause = view.problem ? "" : "berth does not answer. ";
  const age = duration(Math.floor((Date.now() - answeredAt) / 1000));
  return `${cause}${view.content?.length ? `This page is ${age} old. ` : ""}Trying again.`;
}

/** @type {() => void} */
const redraw = () => draw(view, staleness());

/** @type {() => string} */
function subjectOfAddress() {
  const { name, query } = route();
  return address(name, Object.fromEntries(SUBJECT_FIELDS.map((field) => [field, query[field]])));
}

/** @type {(answer: Answer) => void} */
function show(answer) {
  const { name, query } = route();
  const page = PAGES[name];
  setClock(answer.now);
  view = { answer, content: page.draw(answer.content, query, answer.viewer), heading: page.heading?.(answer.content) };
  [answeredAt, waitingSince] = [Date.now(), 0];
}

/** @type {(status: number, message: string | undefined, hasToken: boolean) => void} */
function showFailure(status, message, hasToken) {
  if (status === 401) view = { isSignedOut: true, problem: hasToken ? "That token is not accepted." : "" };
  else if (status >= 429 || !message)
    view = { ...view, problem: (message ?? "berth does not answer").replace(/\.?$/, ".") };
  else {
    // This is an answer too, such as that there is no such pod.
    view = { answer: view.answer, content: [], problem: message };
    waitingSince = 0;
  }
}

/** The status is 0 if no answer came, or none of berth's.
 * @type {(page: string, token: string, signal: AbortSignal) => Promise<{status: number, body: Answer & {message?: string} | undefined}>} */
async function ask(page, token, signal) {
  try {
    const response = await fetch(`dashboard/data/${page}`, {
      headers: { Authorization: `Bearer ${token}` },
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    return { status: response.status, body: await response.json() };
  } catch {
    return { status: 0, body: undefined };
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  const { name, query } = route();
  const token = sessionStorage.getItem("token") ?? "";
  const began = Date.now();
  waitingSince ||= began;
  const { status, body } = await ask(address(name, query).slice(1), token, signal);
  if (signal.aborted) return;
  let rest = REFRESH_MS;
  if (status !== 200 || !body) showFailure(status, body?.message, token !== "");
  else if (name === START) {
    history.replaceState(history.state, "", landing(body.viewer));
    view = { answer: body };
    navigate();
    return;
  } else {
    show(body);
    // A page that is slow twice in a row is asked for less often.
    const took = Date.now() - began;
    rest = Math.min(LONGEST_REFRESH_MS, Math.max(REFRESH_MS, 4 * Math.min(took, lastAnswerTook)));
    lastAnswerTook = took;
  }
  redraw();
  if (view.content && pendingScroll !== undefined) {
    scrollTo(0, pendingScroll);
    pendingScroll = undefined;
  }
  if (!view.isSignedOut && !document.hidden) timer = setTimeout(refresh, rest);
}

/** @type {() => void} */
function navigate() {
  const token = /^#token=(.*)/.exec(location.hash)?.[1];
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(history.state, "", address(START));
    view = {};
  }
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  entry = history.state.entry;
  const hasMoved = subject !== subjectOfAddress();
  if (hasMoved) {
    subject = subjectOfAddress();
    view = { answer: view.answer, isSignedOut: view.isSignedOut };
    waitingSince = 0;
  }
  pendingScroll = scrolls.get(entry) ?? (hasMoved ? 0 : undefined);
  redraw();
  if (hasMoved && !document.activeElement?.closest("header"))
    document.querySelector("h1")?.focus({ preventScroll: true });
  refresh();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
addEventListener("focusin", nameFocusedTile);
addEventListener("keydown", moveBetweenTiles);
document.addEventListener("visibilitychange", () => document.hidden || view.isSignedOut || refresh());
setInterval(() => staleness() && redraw(), 1000);

addEventListener("scroll", () => {
  if (pendingScroll === undefined) scrolls.set(entry, scrollY);
});

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.name)) return;
  const { name, query } = route();
  history.replaceState(history.state, "", address(name, { ...query, [target.name]: target.value.trim() }));
  subject = subjectOfAddress();
  asking.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const input = document.getElementById("token");
  if (!(input instanceof HTMLInputElement)) return;
  sessionStorage.setItem("token", input.value.replace(/^\s*Bearer\s|[^!-~]/g, ""));
  input.value = "";
  [view, waitingSince] = [{}, 0];
  redraw();
  refresh();
});

addEventListener("click", ({ target }) => {
  const id = target instanceof HTMLElement && target.id;
  if (id === "theme") {
    localStorage.setItem(
      "theme",
      THEMES[(THEMES.indexOf(localStorage.getItem("theme") ?? "auto") + 1) % THEMES.length],
    );
    redraw();
  } else if (id === "sign-out") {
    sessionStorage.removeItem("token");
    asking.abort();
    clearTimeout(timer);
    // The next viewer may have other rights, and so lands anew.
    history.replaceState(history.state, "", address(START));
    view = { isSignedOut: true };
    redraw();
  }
});

navigate();
