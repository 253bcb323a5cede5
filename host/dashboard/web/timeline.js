// Time from left to right, with a row for each node and for each workload that waits.

import { h } from "./dom.js";
import { address, card, choices, empty, key, more, nodeLink, none } from "./parts.js";
import { counted, duration, moment, now } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {{kind: "running" | "held" | "booked" | "waiting", label: string, pod: [string, string] | null, pods: number,
 *   start: number | null, likelyEnd: number | null, latest: number | null}} Bar */
/** @typedef {{from: number, now: number, until: number}} Span */

const HOUR_MS = 3600000;
/** How far the page looks ahead. It looks a quarter as far back. @type {Record<string, number>} */
const SPANS = { "1 hour": HOUR_MS, "8 hours": 8 * HOUR_MS, "2 days": 48 * HOUR_MS, "2 weeks": 336 * HOUR_MS };
const MAX_LANES = 8;

/** @type {(span: Span, time: number) => number} */
const percent = ({ from, until }, time) => Math.min(100, Math.max(0, (100 * (time - from)) / (until - from)));

/** @type {(span: Span, start: number, end: number, lane: number) => string} */
const place = (span, start, end, lane) =>
  `left: ${percent(span, start).toFixed(1)}%; width: ${(percent(span, end) - percent(span, start)).toFixed(1)}%; --lane: ${lane}`;

/** @type {(bar: Bar) => string} */
function describe({ kind, label, pods, start, likelyEnd, latest }) {
  const when = (/** @type {number | null} */ time) => moment(time) || "unknown";
  const sentences = {
    running: `${counted(pods, "pod")} since ${when(start)}. Likely end: ${when(likelyEnd)}. Latest: ${when(latest)}.`,
    held: `Capacity is held for ${counted(pods, "pod")}. Start: ${when(start)}.`,
    booked: `Booked from ${when(start)} to ${when(likelyEnd)}.`,
    waiting: `${counted(pods, "pod")}. Likely start: ${when(start)}. Latest: ${when(latest)}.`,
  };
  return `${label}: ${sentences[kind]}`;
}

/** A faint bar behind it reaches to its latest end, or to the latest start of one that waits.
 * @type {(bar: Bar, span: Span, lane: number) => Part[]} */
function drawBar(bar, span, lane) {
  const start = bar.start ?? span.now;
  const [namespace, name] = bar.pod ?? [];
  const slackFrom = bar.kind === "waiting" ? start : bar.likelyEnd;
  const attributes = {
    class: `bar ${bar.kind}${bar.likelyEnd === null ? " open" : ""}`,
    style: place(span, start, bar.likelyEnd ?? span.until, lane),
    title: describe(bar),
    href: name && address("pod", { namespace, name }),
  };
  return [
    slackFrom !== null &&
      bar.latest !== null &&
      bar.latest > slackFrom &&
      h("span", { class: "bar slack", style: place(span, slackFrom, bar.latest, lane) }),
    h("a", attributes, bar.kind === "held" ? `held for ${bar.label}` : bar.label),
  ];
}

/** Bars that overlap in time get lanes of their own.
 * @type {(bars: Bar[], span: Span) => Tag} */
function track(bars, span) {
  /** When each lane is free again. @type {number[]} */
  const lanes = [];
  /** @type {Part[]} */
  const drawn = [];
  let leftOut = 0;
  for (const bar of bars.toSorted((a, b) => (a.start ?? span.now) - (b.start ?? span.now))) {
    const start = bar.start ?? span.now;
    const free = lanes.findIndex((end) => end <= start);
    const lane = free >= 0 ? free : lanes.length;
    // Holds and Reservations are what the page is for, so they are never left out for lack of a lane.
    if (start >= span.until || (lane >= MAX_LANES && bar.kind === "running")) leftOut += 1;
    else {
      lanes[lane] = Math.max(bar.likelyEnd ?? Number.POSITIVE_INFINITY, bar.latest ?? 0);
      drawn.push(...drawBar(bar, span, lane));
    }
  }
  const note =
    leftOut > 0 &&
    h("span", { class: "bar note faint", style: `--lane: ${lanes.length}` }, `${leftOut} more, or later`);
  return h("div", { class: "track", style: `--lanes: ${Math.max(1, lanes.length + (note ? 1 : 0))}` }, drawn, note);
}

/** @type {(span: Span) => Tag} */
function axis(span) {
  const step = span.now - span.from;
  const ticks = [0, 1, 2, 3].map((at) =>
    h(
      "span",
      { style: `left: ${percent(span, span.now + at * step)}%` },
      at === 0 ? "now" : `+${duration((at * step) / 1000)}`,
    ),
  );
  return h("div", { class: "timeline-row" }, h("span", {}), h("div", { class: "axis faint" }, ticks));
}

/** @type {(name: Part, content: Tag) => Tag} */
const row = (name, content) => h("div", { class: "timeline-row" }, h("span", {}, name), content);

/** @type {(bar: Bar, span: Span) => Tag} */
function waitingRow(bar, span) {
  const [namespace, name] = bar.pod ?? [];
  const title = h("a", { href: address("pod", { namespace, name }) }, bar.label);
  if (bar.start !== null && bar.start < span.until) return row(title, track([bar], span));
  return row(
    title,
    h("div", { class: "faint" }, bar.start ? `Likely start: ${moment(bar.start)}` : "Its start is unknown."),
  );
}

/** The shortest that shows every known start.
 * @type {(bars: Bar[]) => string} */
function fittingSpan(bars) {
  const last = bars.reduce((most, bar) => Math.max(most, bar.start ?? 0), 0);
  return Object.keys(SPANS).find((name) => now() + 0.9 * SPANS[name] > last) ?? "2 weeks";
}

/** @type {(content: {nodes: Rows<{name: string, bars: Bar[]}>, waiting: Rows<Bar>}, query: Query) => Part[]} */
export function timelinePage({ nodes, waiting }, query) {
  const chosen = Object.hasOwn(SPANS, query.ahead)
    ? query.ahead
    : fittingSpan([...waiting.rows, ...nodes.rows.flatMap((each) => each.bars)]);
  const span = { from: now() - SPANS[chosen] / 4, now: now(), until: now() + SPANS[chosen] };
  return [
    h(
      "section",
      { class: "row" },
      choices("Look ahead", "timeline", query, "ahead", Object.keys(SPANS), chosen),
      key("runs", "running"),
      key("at the latest", "slack"),
      key("held", "held"),
      key("Reservation", "booked"),
      key("likely start", "waiting"),
      h("span", { class: "faint" }, "A bar that fades has no known end."),
    ),
    card(
      "Waiting",
      waiting.total > 0
        ? [axis(span), ...waiting.rows.map((bar) => waitingRow(bar, span))]
        : none(query, "No pod waits."),
      more(waiting),
    ),
    card(
      "Nodes",
      nodes.total > 0
        ? [axis(span), ...nodes.rows.map(({ name, bars }) => row(nodeLink(name), track(bars, span)))]
        : empty("No node that you see matches."),
      more(nodes),
    ),
  ];
}
