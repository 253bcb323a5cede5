// Every GPU and DRA device, and who has it.

import { h } from "./dom.js";
import { card, empty, figure, forbidden, link, meter, nodeLink, none, state, table } from "./parts.js";
import { number } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {{node: string, name: string, detail: string, state: string, taken: number | null, pods: [string, string][], claims: string[]}} Device */

/** @type {(content: {counts: [string, number][], devices: Rows<Device>} | null, query: Query) => Part[]} */
export function devicesPage(content, query) {
  if (!content) return [card("", forbidden("nodes"))];
  return [
    h(
      "section",
      { class: "figures" },
      content.counts.map(([name, count]) => figure(name, number(count))),
    ),
    card(
      "",
      table(
        content.devices,
        {
          Node: (each) => nodeLink(each.node),
          Device: (each) => [each.name, each.detail && h("div", { class: "faint" }, each.detail)],
          State: (each) => state(each.state),
          Taken: ({ taken }) => taken !== null && meter(taken / 1000, `${number(taken / 10)}%`),
          Pods: (each) =>
            each.pods.map(([namespace, name]) =>
              h("div", {}, link("pod", { namespace, name }, `${namespace}/${name}`)),
            ),
          Claims: (each) => each.claims.join(", "),
        },
        none(query, "No node has a GPU or a DRA device."),
      ),
      content.devices.total > 0 &&
        empty("A device plugin does not say which GPU it gave a pod, so on its nodes only the counts are exact."),
    ),
  ];
}
