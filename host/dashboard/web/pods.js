// Finding a pod, and why it is where it is.

import { h } from "./dom.js";
import { totals } from "./nodes.js";
import { card, empty, link, logCard, nodeLink, none, shortHash, state, table } from "./parts.js";
import { age, bytes, counted, number, start, units } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Node} from "./nodes.js" */
/** @import {Log, Query, Rows} from "./parts.js" */
/** @typedef {{namespace: string, name: string, node: string | null, state: string, createdAt: number, cpu: number, memory: number, gpus: number}} Pod */
/** @typedef {{policy: string, sha256: string, failure?: string}} Consulted */
/** @typedef {Consulted & {hook: string, changes?: string[], advice?: string[], warning?: string, refusal?: string, recorded?: string, exception?: string}} Step */
/** @typedef {{node: string, total: number, scores: {by: string, score: number, weight: number}[]}} Scored */
/** @typedef {{reason?: string, moves?: string[], devices?: string[], nodes: number, removed: {reason: string, policy?: string, nodes: number}[], best: Scored[], policies: Consulted[]}} Decision */
/** @typedef {{namespace: string, node: string | null, gpus: number[], admission: Step[], decision: Decision | null, estimate: import("./words.js").Estimate | null}} Explanation */

/** @type {(node: Node) => Tag} */
const nodeCard = (node) =>
  card(
    [node.name, node.pool, node.zone, node.state].filter(Boolean).join(" · "),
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

/** @type {(content: {pods: Rows<Pod>, node: Node | null}, query: Query) => Part[]} */
export const podsPage = ({ pods, node }, query) => [
  node && nodeCard(node),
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
const placement = ({ nodes, removed, best, policies }) => [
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
      `Ruled out, of ${counted(nodes, "node")}`,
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

/** @type {(content: {phase: string, task: string | null, explanation: Explanation, log: Log}, query: Query) => Part[]} */
export function podPage({ phase, task, explanation, log }, query) {
  const { namespace, node, gpus, admission, decision, estimate } = explanation;
  const where = node
    ? ["It is placed on ", nodeLink(node), gpus.length > 0 && `, GPU ${gpus.join(", ")}`, "."]
    : `It waits: ${decision?.reason ?? "it has not been tried yet"}`;
  return [
    card(
      "",
      h("p", {}, state(phase), " ", where),
      !node && h("p", {}, `Likely start: ${start(estimate?.likely_start)}. Latest: ${start(estimate?.latest_start)}.`),
      estimate?.waits_behind && h("p", {}, `It waits behind ${estimate.waits_behind}.`),
      decision?.moves && h("p", {}, `Moves that would make room: ${decision.moves.join("; ")}.`),
      decision?.devices && h("p", {}, `Its devices: ${decision.devices.join(", ")}.`),
      node && !decision && empty("berth did not choose this node: another scheduler did, or the pod named it."),
      task && h("p", {}, "It belongs to the Task ", link("task", { namespace, name: task }), "."),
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
