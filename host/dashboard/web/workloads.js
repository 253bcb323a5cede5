// Whole workloads: their roles, their members, and the member that holds them up.

import { h } from "./dom.js";
import { address, card, empty, lines, link, nodeLink, none, state, table, workloadLink } from "./parts.js";
import { counted, requests, start, whenItStarts } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @import {Estimate} from "./words.js" */
/** @typedef {Record<string, number>} Amounts */
/** @typedef {{name: string, minimum: number | null, maximum: number | null, isLater: boolean, waiting: number, placed: number, succeeded: number, failed: number}} Role */
/** @typedef {{kind: string, namespace: string, name: string, state: string, reason: string | null, blockedBy?: string, estimate: Estimate | null,
 *   moves: string[], minimum: number | null, groups: number, roles: Role[], topology: string[], advice: string[]}} Workload */
/** @typedef {{name: string, role: string, state: string, node: string | null, requests: Amounts | null, blocks: boolean}} Member */

/** @type {(workload: Workload, field: "placed" | "waiting") => number} */
const count = ({ roles }, field) => roles.reduce((sum, role) => sum + role[field], 0);

/** @type {(content: {workloads: Rows<Workload>, lonePods: number} | null, query: Query) => Part[]} */
export function workloadsPage(content, query) {
  if (!content) return [card("", empty("There is too much to show at once. Choose a namespace."))];
  const { workloads, lonePods } = content;
  const pods = h("a", { href: address("pods", { namespace: query.namespace }) }, counted(lonePods, "pod"));
  return [
    card(
      "",
      table(
        workloads,
        {
          Workload: (each) => workloadLink(each),
          Namespace: (each) => each.namespace,
          State: (each) => state(each.state),
          Minimum: ({ minimum, groups }) => minimum !== null && (groups > 1 ? `${groups} × ${minimum}` : minimum),
          Placed: (each) => count(each, "placed"),
          Waiting: (each) => count(each, "waiting"),
          "Likely start": (each) => count(each, "waiting") > 0 && start(each.estimate?.likely_start),
          Reason: (each) => each.reason,
        },
        none(query, "There are no workloads. Submit a job with", "berth run"),
      ),
      lonePods > 0 && h("p", { class: "empty" }, "In no workload: ", pods, "."),
    ),
  ];
}

/** @type {(workload: Workload) => Part[]} */
function standing(workload) {
  const { kind, namespace, reason, blockedBy, estimate, minimum, groups, moves, topology, advice } = workload;
  const subject = groups > 1 ? `Each of its ${groups} groups` : "It";
  return [
    h("p", {}, state(workload.state), " ", lines(reason)),
    blockedBy && h("p", {}, "The member that finds no node is ", link("pod", { namespace, name: blockedBy }), "."),
    count(workload, "waiting") > 0 && h("p", {}, whenItStarts(estimate)),
    minimum !== null && h("p", {}, `${subject} starts when ${counted(minimum, "pod")} fit together.`),
    topology.length > 0 && h("p", {}, `Topology: ${topology.join("; ")}.`),
    moves.length > 0 && h("p", {}, `Moves that would make room: ${moves.join("; ")}.`),
    kind === "Task" &&
      h("p", {}, "Its ranks, results and logs are on ", link("task", workload, "the Task's page"), "."),
    ...advice.map((sentence) => h("p", { class: "busy" }, sentence)),
  ];
}

/** @type {(content: {workload: Workload, requests: Record<string, Amounts>, members: Rows<Member>}) => Part[]} */
export const workloadPage = ({ workload, requests: ofRoles, members }) => [
  card("", standing(workload)),
  workload.roles.length > 0 &&
    card(
      "Roles",
      table(workload.roles, {
        Role: (each) => [
          each.name || "All pods",
          each.isLater && h("div", { class: "faint" }, "created once others run"),
        ],
        "Each requests": (each) => Object.hasOwn(ofRoles, each.name) && requests(ofRoles[each.name]),
        Minimum: (each) => each.minimum,
        Maximum: (each) => each.maximum,
        Placed: (each) => each.placed,
        Waiting: (each) => each.waiting,
        Succeeded: (each) => each.succeeded,
        Failed: (each) => each.failed,
      }),
    ),
  card(
    "Members",
    table(
      members,
      {
        Pod: ({ name }) => link("pod", { namespace: workload.namespace, name }),
        Role: (each) => each.role,
        State: (each) => [state(each.state), each.blocks && h("div", { class: "bad" }, "It blocks the others.")],
        Node: (each) => nodeLink(each.node),
        Requests: (each) => requests(each.requests),
      },
      empty("It has no pods."),
    ),
  ),
];
