// The heat map: a tile for each node, with pools as rows and zones as columns.

import { h } from "./dom.js";
import { card, choices, empty, figure, forbidden, key, link, nodeLink, table } from "./parts.js";
import { bytes, counted, number, units } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Query} from "./parts.js" */
/** @typedef {[number, number]} Use */
/** @typedef {{name: string, zone: string, pool: string, cpu: Use, memory: Use, pods: Use, gpus: (number | null)[], devices: Record<string, Use>, taintedDevices: number, state: string, taints: string[], isFree: boolean}} Node */
/** @typedef {{node: string, moves: {namespace: string, name: string, to: string}[]}} NodeToFree */

/** @type {(uses: Use[]) => Use} */
const total = (uses) => uses.reduce(([a, b], [c, d]) => [a + c, b + d], [0, 0]);

/** @type {Record<string, {of: (node: Node) => Use, words: (value: number) => string}>} */
const MEASURES = {
  GPUs: {
    of: ({ gpus }) => total(gpus.map((each) => (each === null ? [0, 0] : [each, 1000]))),
    words: units,
  },
  Devices: { of: (node) => total(Object.values(node.devices)), words: number },
  CPU: { of: (node) => node.cpu, words: units },
  Memory: { of: (node) => node.memory, words: bytes },
  Pods: { of: (node) => node.pods, words: number },
};
const LEVELS = ["free", "under 40%", "under 70%", "under 95%", "full"];

/** @type {(part: number) => string} */
const heat = (part) => `var(--heat-${part > 0 ? 1 + [0.4, 0.7, 0.95].filter((step) => part >= step).length : 0})`;

/** @type {(nodes: Node[], measure: string) => string} */
function use(nodes, measure) {
  const { of, words } = MEASURES[measure];
  const [used, all] = total(nodes.map(of));
  return all ? `${words(used)} of ${words(all)}` : "none";
}

/** A stripe for each device.
 * @type {(gpus: Node["gpus"]) => string} */
function stripes(gpus) {
  const stops = gpus.map(
    (each, at) => `${each === null ? "var(--bad)" : heat(each / 1000)} 0 ${(100 * (at + 1)) / gpus.length}%`,
  );
  return `linear-gradient(90deg, ${stops.join(", ")})`;
}

/** Devices are left out where no node has any.
 * @type {(nodes: Node[]) => string[]} */
const measuresOf = (nodes) =>
  Object.keys(MEASURES).filter((measure) => measure !== "Devices" || use(nodes, measure) !== "none");

/** @type {(nodes: Node[]) => Tag[]} */
export const totals = (nodes) =>
  measuresOf(nodes).map((measure) =>
    figure(measure === "Pods" ? measure : `${measure} requested`, use(nodes, measure)),
  );

/** @type {(node: Node) => number} */
const unhealthy = (node) => node.gpus.filter((each) => each === null).length;

/** All that keeps pods from the node, in words.
 * @type {(node: Node) => string[]} */
export const obstacles = (node) =>
  [
    node.state,
    node.taints.length > 0 ? `tainted ${node.taints.join(", ")}` : "",
    unhealthy(node) > 0 ? counted(unhealthy(node), "unhealthy GPU") : "",
    node.taintedDevices > 0 ? counted(node.taintedDevices, "tainted device") : "",
  ].filter(Boolean);

/** @type {(node: Node, measure: string, isFirst: boolean) => Tag} */
function tile(node, measure, isFirst) {
  const [used, all] = MEASURES[measure].of(node);
  const hasStripes = measure === "GPUs" && node.gpus.length > 0;
  const marks = {
    closed: node.state !== "",
    tainted: node.taints.length > 0,
    unhealthy: node.taintedDevices > 0 || (unhealthy(node) > 0 && !hasStripes),
    without: all === 0 && !hasStripes,
  };
  return h("a", {
    class: ["tile", ...Object.entries(marks).flatMap(([mark, has]) => (has ? [mark] : []))].join(" "),
    href: `#pods?node=${encodeURIComponent(node.name)}`,
    title: [`${node.name}: ${measure} ${use([node], measure)}`, ...obstacles(node)].join(", "),
    tabindex: isFirst ? 0 : -1,
    style: marks.without ? "" : `background: ${hasStripes ? stripes(node.gpus) : heat(used / all)}`,
  });
}

/** @type {(nodes: Node[], measure: string) => Tag} */
function map(nodes, measure) {
  const zones = [...new Set(nodes.map((node) => node.zone))].sort();
  const pools = [...Map.groupBy(nodes, (node) => node.pool)].sort(([a], [b]) => a.localeCompare(b));
  const rows = pools.map(([pool, members]) => {
    const byZone = Map.groupBy(members, (node) => node.zone);
    const cells = zones.map((zone) =>
      h(
        "td",
        { "data-title": zone || "No zone", class: !byZone.has(zone) && "blank" },
        h(
          "div",
          { class: "tiles" },
          byZone.get(zone)?.map((node, at) => tile(node, measure, at === 0)),
        ),
      ),
    );
    return h(
      "tr",
      {},
      h(
        "th",
        { scope: "row" },
        pool || "No pool",
        h("div", { class: "faint" }, use(members, measure).replace("none", `no ${measure}`)),
      ),
      cells,
    );
  });
  const head = h(
    "tr",
    {},
    h("th", {}, "Pool"),
    zones.map((zone) => h("th", { scope: "col" }, zone || "No zone")),
  );
  const size = nodes.length > 1500 ? "very-many" : nodes.length > 300 ? "many" : "";
  return h("table", { class: `map ${size}` }, h("thead", {}, head), h("tbody", {}, rows));
}

/** @type {(free: Node[]) => Tag} */
function freeFigure(free) {
  const tainted = free.filter((node) => node.taints.length > 0).length;
  return figure("Wholly free nodes", `${number(free.length)}${tainted > 0 ? ` (${number(tainted)} tainted)` : ""}`);
}

/** @type {(nodesToFree: NodeToFree[] | null) => Tag} */
const movesCard = (nodesToFree) =>
  card(
    "Moves that would free more nodes",
    nodesToFree
      ? table(
          nodesToFree,
          {
            Frees: (each) => nodeLink(each.node),
            Moves: (each) =>
              each.moves.map((move) =>
                h("div", {}, link("pod", move, `${move.namespace}/${move.name}`), " to ", nodeLink(move.to)),
              ),
          },
          empty("berth finds none. Only pods that are movable count, such as a Deployment's."),
        )
      : forbidden("the pods of all namespaces"),
    Boolean(nodesToFree?.length) &&
      empty(
        "These pass the hard rules, and no policy was asked. berth itself moves pods only for a workload that waits.",
      ),
  );

/** @type {(content: {nodes: Node[], nodesToFree: NodeToFree[] | null} | null, query: Query) => Part[]} */
export function nodesPage(content, query) {
  if (!content) return [card("", forbidden("nodes"), empty("The other pages show your namespaces."))];
  const { nodes, nodesToFree } = content;
  if (nodes.length === 0) return [card("", empty("The cluster has no nodes. They appear here as they join."))];
  const usual = ["GPUs", "Devices"].find((each) => use(nodes, each) !== "none") ?? "CPU";
  const measure = Object.hasOwn(MEASURES, query.by) ? query.by : usual;
  const free = nodes.filter((node) => node.isFree);
  const showsFree = query.show === "free";
  const shown = showsFree ? free : nodes;
  return [
    h("section", { class: "figures" }, figure("Nodes", number(nodes.length)), freeFigure(free), totals(nodes)),
    card(
      "",
      h(
        "div",
        { class: "row" },
        choices("Colour by", "nodes", query, "by", measuresOf(nodes), measure),
        choices(
          "Show",
          "nodes",
          query,
          "show",
          [
            ["", "All"],
            ["free", "Wholly free"],
          ],
          showsFree ? "free" : "",
        ),
      ),
      h(
        "div",
        { class: "row legend" },
        LEVELS.map((words, at) => key(words, `heat-${at}`)),
        key("closed or held", "closed"),
        key("tainted", "tainted"),
        key("unhealthy GPU", "unhealthy"),
      ),
      shown.length > 0 ? map(shown, measure) : empty("No node is wholly free."),
      h("p", { class: "faint", id: "tile-words" }, "Arrow keys move between nodes, and Enter lists a node's pods."),
    ),
    showsFree && movesCard(nodesToFree),
  ];
}

/** @type {(event: KeyboardEvent) => void} */
export function moveBetweenTiles(event) {
  const from = event.target;
  if (!(from instanceof HTMLAnchorElement && from.matches(".tile") && from.parentElement)) return;
  const all = [...from.parentElement.querySelectorAll("a")];
  const [at, width] = [all.indexOf(from), all.filter((each) => each.offsetTop === all[0].offsetTop).length];
  const to = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: at - width,
    ArrowDown: at + width,
    Home: 0,
    End: all.length - 1,
  }[event.key];
  if (to === undefined || event.altKey) return;
  event.preventDefault();
  all[to]?.focus();
}

/** A browser shows a title under the pointer alone.
 * @type {(event: FocusEvent) => void} */
export function nameFocusedTile({ target }) {
  const line = document.getElementById("tile-words");
  if (line && target instanceof HTMLElement && target.matches(".tile")) line.dataset.focused = target.title;
}
