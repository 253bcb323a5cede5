// Who waits, for what, and until when.

import { card, link, none, table } from "./parts.js";
import { duration, start } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @import {Estimate} from "./words.js" */
/** @typedef {{tenant: string, place: number, namespace: string, name: string, gang: string | null, priority: number, waited_seconds: number, waits_for: string, estimate: Estimate | null}} Queued */

/** @type {(queued: Rows<Queued>, query: Query) => Part[]} */
export const queuePage = (queued, query) => [
  card(
    "",
    table(
      queued,
      {
        Pod: (each) => link("pod", each, `${each.namespace}/${each.name}`),
        Tenant: (each) => each.tenant,
        Place: (each) => each.place,
        Gang: (each) => each.gang,
        Priority: (each) => each.priority,
        Waited: (each) => duration(each.waited_seconds),
        "Likely start": (each) => start(each.estimate?.likely_start),
        "Latest start": (each) => start(each.estimate?.latest_start),
        "Waits behind": (each) => each.estimate?.waits_behind ?? null,
        "Waits for": (each) => each.waits_for,
      },
      none(query, "No pod waits."),
    ),
  ),
];
