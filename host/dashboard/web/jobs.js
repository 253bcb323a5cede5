// Tasks, their ranks and results, and the history of jobs.

import { h } from "./dom.js";
import { logCard } from "./log.js";
import {
  address,
  card,
  choices,
  empty,
  figure,
  forbidden,
  lines,
  link,
  nodeLink,
  none,
  state,
  table,
  workloadLink,
} from "./parts.js";
import { age, duration, moment } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Log} from "./log.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {{rank: number, pod: string, phase: string, node?: string, startedAt?: string, exitCode?: number, message?: string, result?: unknown}} Rank */
/** @typedef {Log & {rank: number, attempts: number[]}} RankLog */
/** @typedef {{phase: string, time: string, reason: string, message: string}} Transition */
/** @typedef {{kind: string, namespace: string, name: string, record: string | null, user: string, createdAt: number, deletedAt: string | null,
 *   size: [number, number] | null, timeRunMs: number, parents: string[], phase: string, reason: string, message: string, ranks: Rank[], phases: Transition[]}} Job */
/** @typedef {{fields: Record<string, unknown>, run: {task: string, phase: string, parameters: Record<string, unknown>, durationMs: number, message: string}}} Run */
/** @typedef {{parameters: string[], fields: string[], sortedBy: string | null, runs: Rows<Run>}} Results */
/** @typedef {{job: Job, member?: string | null, array?: string | null, results: Results | null, log: RankLog | null}} JobContent */

/** A float's last digits are noise, and make a table hard to compare. */
const SIGNIFICANT_DIGITS = 6;

/** @type {(job: Job) => Part} */
const size = ({ size, phase }) => size && (phase === "Running" ? `${size[0]} of ${size[1]} run` : size[1]);

/** @type {(ms: number) => Part} */
const timeRun = (ms) => ms > 0 && duration(ms / 1000);

/** @type {(jobs: Rows<Job> | null, query: Query, what: string) => Part[]} */
const list = (jobs, query, what) => [
  card(
    "",
    jobs
      ? table(
          jobs,
          {
            Name: (each) =>
              each.record ? link("record", { ...each, name: each.record }, each.name) : link("task", each),
            Namespace: (each) => each.namespace,
            Kind: (each) => each.kind,
            Phase: (each) => state(each.phase),
            Size: size,
            User: (each) => each.user,
            Ran: (each) => timeRun(each.timeRunMs),
            Age: (each) => age(each.createdAt),
            Message: (each) => each.message,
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

/** @type {(content: JobContent) => string} */
export const jobHeading = ({ job }) => `${job.kind} ${job.namespace}/${job.name}`;

/** @type {(content: JobContent) => Tag} */
function summary({ job, member, array }) {
  const task = (/** @type {string} */ name) => link("task", { namespace: job.namespace, name });
  const now =
    job.kind === "Task" && job.record ? link("task", job, "as it is now") : workloadLink(job, "as a workload");
  return card(
    "",
    h(
      "div",
      { class: "figures" },
      figure("Phase", state(job.phase)),
      job.user && figure("User", job.user),
      job.size && figure("Size", size(job)),
      figure("Ran", timeRun(job.timeRunMs) || "0 s"),
      figure("Submitted", `${age(job.createdAt)} ago`),
    ),
    h("p", {}, lines([job.reason, job.message].filter(Boolean).join(": "))),
    job.parents.length > 0 &&
      h(
        "p",
        {},
        "It follows ",
        job.parents.flatMap((name, at) => [at > 0 && ", ", task(name)]),
        ".",
      ),
    array && h("p", {}, "It is an element of the array ", task(array), "."),
    member && h("p", {}, `It is sent to ${member}.`),
    job.deletedAt
      ? h("p", {}, `It was deleted at ${moment(job.deletedAt)}. This is its record.`)
      : !member && h("p", {}, "See it ", now, "."),
    h(
      "p",
      {},
      h("a", { href: address("history", { namespace: job.namespace, search: job.name }) }, "All runs of this name"),
    ),
  );
}

/** @type {(all: Record<string, unknown>, name: string) => string} */
function shown(all, name) {
  const value = Object.hasOwn(all, name) ? all[name] : "";
  if (typeof value === "number" && !Number.isInteger(value))
    return String(Number(value.toPrecision(SIGNIFICANT_DIGITS)));
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @type {(job: Job, results: Results, page: string, query: Query) => Tag} */
function resultsCard({ namespace }, { parameters, fields, sortedBy, runs }, page, query) {
  /** @type {(title: string, cell: (row: Run) => Part) => [string, (row: Run) => Part]} */
  const column = (title, cell) => [title, cell];
  return card(
    "Results",
    h(
      "div",
      { class: "row" },
      choices("Sort by", page, query, "sort", [["", "index"], ...fields, ...parameters], sortedBy ?? ""),
      sortedBy && choices("First", page, query, "first", ["least", "greatest"], query.first ?? "least"),
    ),
    table(runs, [
      column("Task", ({ run }) => (run.phase === "Queued" ? run.task : link("task", { namespace, name: run.task }))),
      column("Phase", ({ run }) => state(run.phase)),
      ...parameters.map((name) => column(name, ({ run }) => shown(run.parameters, name))),
      ...fields.map((name) => column(name, (each) => shown(each.fields, name))),
      column("Ran", ({ run }) => timeRun(run.durationMs)),
      column("Message", ({ run }) => run.message),
    ]),
  );
}

/** @type {(content: JobContent, page: string, query: Query) => Tag} */
function ranksCard({ job, member, log }, page, query) {
  const hasPods = !job.record && !member;
  /** @type {(rank: Rank) => Part} */
  const logLink = ({ rank }) =>
    rank === log?.rank
      ? "shown below"
      : h(
          "a",
          { href: address(page, { ...query, rank, attempt: "" }), "aria-label": `Show the log of rank ${rank}` },
          "show",
        );
  return card(
    "Ranks",
    table(
      job.ranks,
      {
        Rank: (each) => each.rank,
        Pod: (each) => (hasPods ? link("pod", { ...job, name: each.pod }) : each.pod),
        Phase: (each) => state(each.phase),
        Node: (each) => (member ? each.node : nodeLink(each.node)),
        Started: (each) => moment(each.startedAt),
        "Exit code": (each) => each.exitCode,
        Outcome: (each) => lines(each.message ?? JSON.stringify(each.result)),
        Log: (each) => log && !member && logLink(each),
      },
      empty("It has no ranks yet."),
    ),
  );
}

/** @type {(content: JobContent, query: Query) => Part[]} */
export function jobPage(content, query) {
  const { job, results, log } = content;
  const page = job.record === query.name ? "record" : "task";
  const attempts = log?.attempts.map(String) ?? [];
  return [
    summary(content),
    results ? resultsCard(job, results, page, query) : job.kind === "Task" && ranksCard(content, page, query),
    log &&
      logCard(
        `Log of rank ${log.rank}`,
        page,
        query,
        log,
        attempts.length > 1 && choices("Attempt", page, query, "attempt", attempts, String(log.attempt)),
      ),
    card(
      "History",
      table(
        job.phases,
        {
          Time: (each) => moment(each.time),
          Phase: (each) => state(each.phase),
          Reason: (each) => each.reason,
          Message: (each) => lines(each.message),
        },
        empty("berth has not looked at it yet."),
      ),
    ),
  ];
}
