// Finding a pod, and why it is where it is.

import { h } from "./dom.js";
import { logCard } from "./log.js";
import { obstacles, totals } from "./nodes.js";
import { card, empty, lines, link, nodeLink, none, shortHash, state, table, workloadLink } from "./parts.js";
import { age, bytes, counted, number, units, whenItStarts } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Node} from "./nodes.js" */
/** @import {Log} from "./log.js" */
/** @import {Query, Rows, Viewer} from "./parts.js" */
/** @typedef {{namespace: string, name: string, node: string | null, state: string, createdAt: number, cpu: number, memory: number, gpus: number}} Pod */
/** @typedef {{policy: string, sha256: string, failure?: string}} Consulted */
/** @typedef {Consulted & {hook: string, changes?: string[], advice?: string[], warning?: string, refusal?: string, recorded?: string, exception?: string}} Step */
/** @typedef {{node: string, total: number, scores: {by: string, score: number, weight: number}[]}} Scored */
/** @typedef {{reason?: string, blocked_by?: string, moves?: string[], devices?: string[], nodes: number, removed: {reason: string, policy?: string, nodes: number}[], best: Scored[], policies: Consulted[]}} Decision */
/** @typedef {{namespace: string, name: string, node: string | null, gpus: number[], admission: Step[], decision: Decision | null, estimate: import("./words.js").Estimate | null}} Explanation */

/** @type {(node: Node) => Tag} */
const nodeCard = (node) =>
  card(
    [node.name, node.pool, node.zone, ...obstacles(node)].filter(Boolean).join(" · "),
    h("div", { class: "figures" }, totals([node])),
    h(
      "p",
      { class: "faint" },
      node.gpus.map((each, at) => `GPU ${at}: ${each === null ? "unhealthy" : `${number(each / 10)}%`}`).join(" · "),
    ),
    Object.entries(node.devices).map(([driver, [used, all]]) =>
      h("p", { class: "faint" }, `${driver}: ${number(used)} of ${number(all)} devices in use`),
    ),
  );

/** @type {(content: {pods: Rows<Pod>, node: Node | null}, query: Query, viewer: Viewer) => Part[]} */
export const podsPage = ({ pods, node }, query, viewer) => [
  node
    ? nodeCard(node)
    : query.node &&
      viewer.seesNodes &&
      card("", empty(`There is no node ${query.node}. It may have left the cluster.`)),
  card(
    query.node ? `Pods on ${query.node}` : "",
    table(
      pods,
      {
        Namespace: (each) => each.namespace,
        Pod: (each) => link("pod", each),
        State: (each) => state(each.state),
        Node: (each) => nodeLink(each.node),
        CPU: (each) => units(each.cpu),
        Memory: (each) => bytes(each.memory),
        GPUs: (each) => units(each.gpus),
        Age: (each) => age(each.createdAt),
      },
      query.node
        ? none(query, "No pod that you see runs here.")
        : none(query, "There are no pods that you see. Submit a job with", "berth run"),
    ),
  ),
];

/** @type {(decision: Decision) => Part[]} */
const placement = ({ nodes, removed, best, policies, blocked_by }) => [
  best.length > 0 &&
    card(
      "Best nodes",
      table(best, {
        Node: (each) => nodeLink(each.node),
        Total: (each) => each.total.toFixed(2),
        ...Object.fromEntries(
          best[0].scores.map(({ by, weight }, at) => [
            `${by} × ${weight}`,
            (/** @type {Scored} */ each) => each.scores[at]?.score.toFixed(2),
          ]),
        ),
      }),
    ),
  removed.length > 0 &&
    card(
      `Ruled out${blocked_by ? ` for ${blocked_by}` : ""}, of ${counted(nodes, "node")}`,
      table(removed, {
        Nodes: (each) => number(each.nodes),
        By: (each) => each.policy ?? "a hard rule",
        Reason: (each) => each.reason,
      }),
    ),
  policies.length > 0 &&
    card(
      "Placement policies",
      table(policies, {
        Policy: (each) => each.policy,
        Hash: (each) => shortHash(each.sha256),
        Outcome: (each) => (each.failure ? h("span", { class: "bad" }, each.failure) : "answered"),
      }),
    ),
];

/** @type {(step: Step) => Part[]} */
function outcome({ changes = [], advice = [], warning, refusal, failure, recorded, exception, hook }) {
  if (exception) return [`not asked, by PolicyException ${exception}`];
  const lines = [...changes, ...advice, failure ?? refusal ?? warning ?? recorded].filter(Boolean);
  return lines.length > 0
    ? lines.map((line) => h("div", {}, line))
    : [hook === "validate" ? "allowed" : "changed nothing"];
}

/** @typedef {{state: string, trouble: string | null, restarts: number, task: string | null, workload: {kind: string, name: string} | null, explanation: Explanation, log: Log}} PodContent */

/** @type {(explanation: Explanation) => Part[]} */
function whereabouts({ namespace, name, node, gpus, decision }) {
  if (node) return ["It is placed on ", nodeLink(node), gpus.length > 0 && `, GPU ${gpus.join(", ")}`, "."];
  const reason = decision?.reason ?? "it has not been tried yet";
  const member = decision?.blocked_by;
  if (!member || member === name) return [`It waits: ${reason}`];
  return [
    "It waits for ",
    link("pod", { namespace, name: member }),
    `, a member of its gang that finds no node: ${reason}`,
  ];
}

/** @type {(content: PodContent, query: Query) => Part[]} */
export function podPage({ state: word, trouble, restarts, task, workload, explanation, log }, query) {
  const { namespace, node, admission, decision, estimate } = explanation;
  return [
    card(
      "",
      h("p", {}, state(word), " ", lines(trouble)),
      restarts > 0 && h("p", {}, `Its containers have restarted ${counted(restarts, "time")}.`),
      h("p", {}, whereabouts(explanation)),
      !node && h("p", {}, whenItStarts(estimate)),
      decision?.moves && h("p", {}, `Moves that would make room: ${decision.moves.join("; ")}.`),
      decision?.devices && h("p", {}, `Its devices: ${decision.devices.join(", ")}.`),
      node && !decision && empty("berth did not choose this node: another scheduler did, or the pod named it."),
      task
        ? h("p", {}, "It belongs to the Task ", link("task", { namespace, name: task }), ".")
        : workload && h("p", {}, "It belongs to ", workloadLink({ namespace, ...workload }), "."),
    ),
    ...placement(decision ?? { nodes: 0, removed: [], best: [], policies: [] }),
    admission.length > 0 &&
      card(
        "Admission",
        table(admission, {
          Hook: (each) => each.hook,
          Policy: (each) => each.policy,
          Hash: (each) => each.sha256 && shortHash(each.sha256),
          Outcome: outcome,
        }),
      ),
    logCard("Log", "pod", query, log),
  ];
}
