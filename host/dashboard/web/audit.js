// What the admission policies make of the objects that already exist.

import { h } from "./dom.js";
import { card, empty, link, none, table } from "./parts.js";
import { moment, number } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {Record<"passed" | "refused" | "changed" | "warned" | "failed" | "excepted", number> & {at: string, incomplete?: string}} Summary */
/** @typedef {{policy: string, outcome: string, kind: string, namespace?: string, name: string, message: string}} Finding */

/** The words for each outcome, and their colour. @type {Record<string, [string, string]>} */
const OUTCOMES = {
  refused: ["Would be refused", "bad"],
  failed: ["Could not be judged", "bad"],
  changed: ["Would be changed", "busy"],
  warned: ["Would get a warning", "busy"],
  excepted: ["Excepted", "faint"],
};

/** @type {(finding: Finding) => Part} */
function object({ kind, namespace, name }) {
  const text = `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
  return kind === "Pod" && namespace ? link("pod", { namespace, name }, text) : text;
}

/** @type {(content: {policies: Rows<{id: string, audit: Summary}>, findings: Rows<Finding>} | null, query: Query) => Part[]} */
export function auditPage(content, query) {
  if (!content)
    return [
      card("", empty("This daemon does not audit. To check objects against policies yourself, use", "berth audit")),
    ];
  return [
    card(
      "Policies",
      table(
        content.policies,
        {
          Policy: ({ id, audit }) => [
            id,
            audit.incomplete && h("div", { class: "bad" }, `Incomplete: ${audit.incomplete}`),
          ],
          Audited: ({ audit }) => moment(audit.at),
          Passed: ({ audit }) => number(audit.passed),
          Refused: ({ audit }) => number(audit.refused),
          Changed: ({ audit }) => number(audit.changed),
          Warned: ({ audit }) => number(audit.warned),
          Failed: ({ audit }) => number(audit.failed),
          Excepted: ({ audit }) => number(audit.excepted),
        },
        empty("No policy that you see has been audited. An audit follows a minute after an admission policy changes."),
      ),
    ),
    card(
      "Findings",
      table(
        content.findings,
        {
          Object: object,
          Policy: (each) => each.policy,
          Outcome: ({ outcome }) => h("span", { class: `state ${OUTCOMES[outcome][1]}` }, OUTCOMES[outcome][0]),
          Message: (each) => each.message,
        },
        none(query, "There are none in the objects that you may list. A new leader has them after its first audit."),
      ),
    ),
  ];
}
