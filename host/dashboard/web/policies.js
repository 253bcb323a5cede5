// Policies, how they fare, and what their candidates would have done.

import { h } from "./dom.js";
import { card, empty, forbidden, none, shortHash, state, table } from "./parts.js";
import { counted, duration, moment, number } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {{phase: string, mode: string, percent?: number, sha256?: string, message?: string, calls?: number, failures?: number, refusals?: number,
 *   disagreements?: number, samples?: {at: string, pod: string, what: string}[]}} Candidate */
/** @typedef {{id: string, bundled: string | null, sha256: string | null, hooks: string[] | null, ready: {status: string, reason: string, message?: string} | null,
 *   override: string | null, candidate: Candidate | null, failures: number | null, lastFailure: string | null, calls: number, median: number | null, slowest: number | null}} Policy */

/** @type {(policy: Policy) => Part} */
function candidateCard({ id, candidate }) {
  if (!candidate) return null;
  const {
    phase,
    mode,
    percent,
    sha256,
    message,
    calls = 0,
    failures = 0,
    refusals = 0,
    disagreements = 0,
    samples = [],
  } = candidate;
  const differing = mode === "Shadow" ? counted(disagreements, "disagreement") : counted(refusals, "refusal");
  return card(
    `Candidate of ${id}: ${mode === "Shadow" ? "a shadow" : `a canary for ${percent}%`}`,
    h(
      "p",
      {},
      state(phase),
      " ",
      shortHash(sha256),
      " ",
      message ?? `${counted(calls, "call")}, ${counted(failures, "failure")}, ${differing}`,
    ),
    table(
      samples,
      { Time: (each) => moment(each.at), Pod: (each) => each.pod, "What differed": (each) => each.what },
      phase === "Running" && empty(calls > 0 ? "It has agreed so far." : "No pod has reached it yet."),
    ),
  );
}

/** @type {(content: {policies: Rows<Policy>, seesPlatform: boolean}, query: Query) => Part[]} */
export const policiesPage = ({ policies, seesPlatform }, query) => [
  card(
    "",
    table(
      policies,
      {
        Policy: (each) => each.id,
        Plugin: (each) => [each.bundled && h("div", {}, each.bundled), shortHash(each.sha256)],
        Hooks: (each) => each.hooks?.join(", "),
        State: ({ ready, override }) => [
          state(ready ? (ready.status === "True" ? "Ready" : "Not ready") : "Loading"),
          h("div", {}, ready?.message ?? override),
        ],
        Calls: (each) => number(each.calls),
        Median: (each) => each.median !== null && duration(each.median),
        "99th percentile": (each) => each.slowest !== null && duration(each.slowest),
        Failures: (each) => [number(each.failures ?? 0), h("div", { class: "bad" }, each.lastFailure)],
      },
      seesPlatform &&
        none(
          query,
          "There is no policy, so pods go to the least allocated node. To see what there is to run:",
          "berth plugin bundled",
        ),
    ),
    !seesPlatform && forbidden("ClusterPolicies"),
    policies.total > 0 && empty("On a cluster, calls and times are the leader's. Standbys answer some admissions too."),
  ),
  ...policies.rows.map(candidateCard),
];
