// Tasks, their ranks, and the history of jobs.

import { h } from "./dom.js";
import { address, card, choices, empty, forbidden, link, logCard, nodeLink, none, state, table } from "./parts.js";
import { age, duration, moment } from "./words.js";

/** @import {Part} from "./dom.js" */
/** @import {Log, Query, Rows} from "./parts.js" */
/** @typedef {{rank: number, pod: string, phase: string, node?: string, startedAt?: string, exitCode?: number, message?: string, result?: unknown}} Rank */
/** @typedef {Log & {rank: number, attempt?: number, attempts: number[]}} RankLog */
/** @typedef {{phase: string, time: string, reason: string, message: string}} Transition */
/** @typedef {{kind: string, namespace: string, name: string, record: string | null, user: string, createdAt: number, running: number, replicas: number,
 *   phase: string, reason: string, message: string, durationMs: number, ranks: Rank[], phases: Transition[]}} Job */

/** @type {(jobs: Rows<Job> | null, query: Query, what: string) => Part[]} */
const list = (jobs, query, what) => [
  card(
    "",
    jobs
      ? table(
          jobs,
          {
            Namespace: (each) => each.namespace,
            Name: (each) =>
              each.record ? link("record", { ...each, name: each.record }, each.name) : link("task", each),
            Kind: (each) => each.kind,
            Phase: (each) => state(each.phase),
            Ranks: (each) => (each.phase === "Running" ? `${each.running} of ${each.replicas} run` : each.replicas),
            User: (each) => each.user,
            Ran: (each) => each.durationMs > 0 && duration(each.durationMs / 1000),
            Age: (each) => age(each.createdAt),
            Message: (each) => each.message.slice(0, 200),
          },
          none(query, `There are no ${what}. Submit a job with`, "berth run"),
        )
      : forbidden(what),
  ),
];

/** @type {(jobs: Rows<Job> | null, query: Query) => Part[]} */
export const tasksPage = (jobs, query) => list(jobs, query, "Tasks");

/** @type {(jobs: Rows<Job> | null, query: Query) => Part[]} */
export const historyPage = (jobs, query) => list(jobs, query, "records of jobs");

/** @type {(content: {job: Job, member?: string, log?: RankLog}, query: Query) => Part[]} */
export function jobPage({ job, member, log }, query) {
  const [isHere, page] = [!job.record && !member, job.record ? "record" : "task"];
  return [
    card(
      "",
      h("p", {}, state(job.phase), " ", [job.reason, job.message].filter(Boolean).join(": ")),
      member && h("p", {}, `It is sent to ${member}.`),
    ),
    card(
      "Ranks",
      table(
        job.ranks,
        {
          Rank: (each) => each.rank,
          Pod: (each) => (isHere ? link("pod", { ...job, name: each.pod }) : each.pod),
          Phase: (each) => state(each.phase),
          Node: (each) => (member ? each.node : nodeLink(each.node)),
          Started: (each) => moment(each.startedAt),
          "Exit code": (each) => each.exitCode,
          Outcome: (each) => each.message ?? JSON.stringify(each.result),
          Log: ({ rank }) =>
            log &&
            !member &&
            h("a", { href: address(page, { ...query, rank }), "aria-label": `Show the log of rank ${rank}` }, "show"),
        },
        empty("It has no ranks yet."),
      ),
    ),
    log &&
      logCard(
        `Log of rank ${log.rank}`,
        page,
        query,
        log,
        log.attempts.length > 1 &&
          h(
            "div",
            { class: "row" },
            h("span", { class: "faint" }, "Attempt"),
            choices("Attempt", page, query, "attempt", log.attempts.map(String), String(log.attempt)),
          ),
      ),
    card(
      "History",
      table(
        job.phases,
        {
          Time: (each) => moment(each.time),
          Phase: (each) => state(each.phase),
          Reason: (each) => each.reason,
          Message: (each) => each.message,
        },
        empty("berth has not looked at it yet."),
      ),
    ),
  ];
}
