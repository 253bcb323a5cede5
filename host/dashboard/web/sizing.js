// What workloads ask for, what they use, and what they should ask for.

import { h } from "./dom.js";
import { card, empty, forbidden, none, table } from "./parts.js";
import { bytes, units } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {Record<"asked" | "used" | "advised" | "saving", number | null>} Figures */
/** @typedef {{namespace: string, workload: string, container: string, runs: number, killed: number, cpu_milli: Figures, memory_bytes: Figures, policies: string[]}} Advice */

/** @type {(name: string, field: "cpu_milli" | "memory_bytes", words: (value: number) => string) => Record<string, (row: Advice) => Part | Part[]>} */
function columns(name, field, words) {
  /** @type {(value: number | null) => Part} */
  const shown = (value) => value !== null && words(value);
  return {
    [`${name} asked`]: (each) => shown(each[field].asked),
    [`${name} peak`]: (each) => shown(each[field].used),
    [`${name} advised`]: ({ [field]: { advised, saving } }) => [
      shown(advised),
      saving
        ? h(
            "div",
            { class: saving > 0 ? "good" : "busy" },
            `${words(Math.abs(saving))} ${saving > 0 ? "less" : "more"}`,
          )
        : "",
    ],
  };
}

/** @type {(advice: Rows<Advice> | null, query: Query) => Part[]} */
export function sizingPage(advice, query) {
  if (!advice) return [card("", forbidden("usage profiles"))];
  const lacksPolicy = advice.total > 0 && advice.rows.every((each) => each.policies.length === 0);
  return [
    card(
      "",
      table(
        advice,
        {
          Workload: (each) => `${each.namespace}/${each.workload}`,
          Container: (each) => each.container,
          Runs: (each) => [each.runs, each.killed > 0 && h("div", { class: "bad" }, `${each.killed} out of memory`)],
          ...columns("CPU", "cpu_milli", units),
          ...columns("Memory", "memory_bytes", bytes),
        },
        none(query, "No usage is recorded yet. It comes as pods end; on a cluster berth needs", "--prometheus-url"),
      ),
      lacksPolicy &&
        empty("No sizing policy matches these. For advice, apply one with the rightsize plugin and", "mode: Recommend"),
    ),
  ];
}
