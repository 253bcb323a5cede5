// The end of a log, which follows new lines.

import { h } from "./dom.js";
import { card, choices, empty } from "./parts.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Query} from "./parts.js" */
/** @typedef {{containers: string[], container: string, spans: [string, string][], problem: string | null, rank?: number, attempt?: number}} Log */

/** @type {(title: string, page: string, query: Query, log: Log, above?: Part) => Tag} */
export function logCard(title, page, query, log, above) {
  const identity = JSON.stringify([page, query.namespace, query.name, log.rank, log.attempt, log.container]);
  const text = h(
    "pre",
    { tabindex: 0, role: "log", "aria-live": "off", "data-follows": identity },
    log.spans.map(([own, colour]) => (colour ? h("span", { class: colour }, own) : own)),
  );
  return card(
    title,
    above,
    log.containers.length > 1 && choices("Container", page, query, "container", log.containers, log.container),
    log.spans.length > 0 ? text : empty(log.problem ?? "It has written nothing."),
    h(
      "p",
      { class: "paused faint" },
      "Paused while you read. To follow it again, clear the selection and scroll to the end.",
    ),
  );
}
