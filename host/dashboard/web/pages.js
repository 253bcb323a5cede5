// Every page, and where a viewer lands.

import { auditPage } from "./audit.js";
import { devicesPage } from "./devices.js";
import { historyPage, jobHeading, jobPage, tasksPage } from "./jobs.js";
import { nodesPage } from "./nodes.js";
import { address } from "./parts.js";
import { podPage, podsPage } from "./pods.js";
import { policiesPage } from "./policies.js";
import { queuePage } from "./queue.js";
import { sizingPage } from "./sizing.js";
import { tenantsPage } from "./tenants.js";
import { timelinePage } from "./timeline.js";
import { workloadPage, workloadsPage } from "./workloads.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Viewer} from "./parts.js" */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {(content: never, query: Query, viewer: Viewer) => Part[]} draw
 * @property {Record<string, string>} [fields] The label of each of its search boxes.
 * @property {string} [under] For a page about one object, the tab that it belongs to.
 * @property {(content: never) => string} [heading]
 * @property {boolean} [needsNodes]
 */

const FILTERS = { namespace: "Namespace", search: "Search" };

/** It only asks who the viewer is, and leads on to another page. */
export const START = "start";

/** @type {Record<string, Page>} */
export const PAGES = {
  [START]: { title: "berth", draw: () => [] },
  nodes: { title: "Nodes", draw: nodesPage, fields: { pool: "Pool label" }, needsNodes: true },
  devices: { title: "Devices", draw: devicesPage, fields: { search: "Search" }, needsNodes: true },
  timeline: { title: "Timeline", draw: timelinePage, fields: FILTERS },
  queue: { title: "Queue", draw: queuePage, fields: FILTERS },
  tenants: { title: "Tenants", draw: tenantsPage, fields: FILTERS },
  workloads: { title: "Workloads", draw: workloadsPage, fields: FILTERS },
  pods: { title: "Pods", draw: podsPage, fields: FILTERS },
  tasks: { title: "Tasks", draw: tasksPage, fields: FILTERS },
  history: { title: "History", draw: historyPage, fields: FILTERS },
  sizing: { title: "Sizing", draw: sizingPage, fields: FILTERS },
  policies: { title: "Policies", draw: policiesPage, fields: FILTERS },
  audit: { title: "Audit", draw: auditPage, fields: FILTERS },
  workload: { title: "Workload", draw: workloadPage, under: "workloads" },
  pod: { title: "Pod", draw: podPage, under: "pods" },
  task: { title: "Task", draw: jobPage, under: "tasks" },
  record: { title: "Record", draw: jobPage, under: "history", heading: jobHeading },
};

/** @type {() => {name: string, query: Query}} */
export function route() {
  const [name, search] = location.hash.slice(1).split("?");
  return { name: Object.hasOwn(PAGES, name) ? name : START, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** An operator lands on the nodes, and a team on its own workloads.
 * @type {(viewer: Viewer) => string} */
export function landing({ namespaces, seesNodes }) {
  if (seesNodes && !namespaces?.length) return address("nodes");
  return address("workloads", { namespace: namespaces?.length === 1 ? namespaces[0] : "" });
}
