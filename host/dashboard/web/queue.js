// Who waits, and what each tenant has and may have.

import { h } from "./dom.js";
import { card, empty, forbidden, link, meter, none, table } from "./parts.js";
import { amount, duration, number, start } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @import {Estimate} from "./words.js" */
/** @typedef {Record<string, number>} Amounts */
/** @typedef {{tenant: string, place: number, namespace: string, name: string, gang: string | null, priority: number, waited_seconds: number, waits_for: string, estimate: Estimate | null}} Queued */
/** @typedef {Record<string, string>} Quantities */
/** @typedef {{borrowed: Quantities, borrowedFrom?: Record<string, Quantities>}} Borrowing */
/** @typedef {Borrowing & {name: string, used: Quantities, guaranteed: Quantities, limit: Quantities}} Flavor */
/** @typedef {Borrowing & {flavors?: Flavor[], pastSharePercent?: number, budgetPercent?: number, conditions: {message?: string}[]}} Status */
/** @typedef {{name: string, depth: number, status: Status, namespaces: string[], share: number, weight: number, used: Amounts, guaranteed: Amounts, limit: Amounts, waiting: number, credit: string | null, balance: string | null}} Tenant */
/** @typedef {{epsilon: string, delta: string}} Loss */
/** @typedef {{name: string, left: Loss, locked: Loss, held: Loss, spent: Loss, spenders: {name: string, epsilon: string}[]}} Block */
/** @typedef {{namespace: string, name: string, problem: string | null, blocks: Rows<Block>}} Budget */

/** @type {<T>(label: string, all: Record<"used" | "guaranteed" | "limit", Record<string, T>>, write: (resource: string, own?: T) => string) => Tag[]} */
function bounded(label, { used, guaranteed, limit }, write) {
  const resources = Object.keys({ ...(label ? {} : used), ...guaranteed, ...limit }).sort();
  return resources.map((resource) => {
    const bounds = Object.entries({ guaranteed, limit }).filter(([, all]) => resource in all);
    const words = bounds.map(([name, all]) => `, ${name} ${write(resource, all[resource])}`);
    return h("div", {}, `${label}${resource} ${write(resource, used[resource])}`, h("span", { class: "faint" }, words));
  });
}

/** @type {(tenant: Tenant) => Tag[]} */
const quota = (tenant) => [
  ...bounded("", tenant, (resource, own) => amount(resource, own ?? 0)),
  ...(tenant.status.flavors ?? []).flatMap((flavor) => bounded(`${flavor.name}: `, flavor, (_, own) => own ?? "0")),
];

/** @type {(label: string, borrowing: Borrowing) => Tag[]} */
const loans = (label, { borrowed, borrowedFrom = {} }) =>
  Object.entries(borrowed).map(([resource, all]) => {
    const lenders = Object.entries(borrowedFrom).filter(([, lent]) => resource in lent);
    const words = lenders.map(([name, lent]) => `, ${lent[resource]} from ${name}`);
    return h("div", {}, `${label}${resource} ${all}`, h("span", { class: "faint" }, words));
  });

/** @type {(tenant: Tenant) => Tag[]} */
const borrowing = ({ status }) => [
  ...loans("", status),
  ...(status.flavors ?? []).flatMap((flavor) => loans(`${flavor.name}: `, flavor)),
];

/** @type {(tenant: Tenant) => Tag} */
const branch = ({ name, depth, status }) =>
  h(
    "div",
    { style: `margin-left: ${depth}rem` },
    name,
    status.conditions.map(({ message }) => message && h("div", { class: "bad" }, message)),
  );

/** @type {(tenant: Tenant) => Part[]} */
const share = ({ share, status: { pastSharePercent } }) => [
  meter(share, `${Math.round(100 * share)}%`),
  pastSharePercent !== undefined && h("div", { class: "faint" }, `${pastSharePercent}% in the past`),
];

/** @type {(budget: Budget) => Tag} */
const budget = ({ namespace, name, problem, blocks }) =>
  card(
    `Privacy budget ${namespace}/${name}`,
    problem && h("p", { class: "bad" }, problem),
    table(blocks, {
      Block: (each) => each.name,
      "ε left": ({ left, held, spent }) =>
        meter(+left.epsilon / (+left.epsilon + +held.epsilon + +spent.epsilon), left.epsilon),
      "ε locked": (each) => each.locked.epsilon,
      "ε held": (each) => each.held.epsilon,
      "ε spent": (each) => each.spent.epsilon,
      "δ left": (each) => each.left.delta,
      "Charged to": (each) => each.spenders.map((spender) => `${spender.name} ${spender.epsilon}`).join(", "),
    }),
  );

/** @type {(content: {queued: Rows<Queued>, tenants: Tenant[], budgets: Rows<Budget> | null}, query: Query) => Part[]} */
export const queuePage = ({ queued, tenants, budgets }, query) => [
  card(
    "Tenants",
    table(
      tenants,
      {
        Tenant: branch,
        Namespaces: (each) => each.namespaces.join(", "),
        Share: share,
        Weight: (each) => number(each.weight),
        "Use and quota": quota,
        Borrowed: borrowing,
        Waiting: (each) => number(each.waiting),
        Budget: ({ status: { budgetPercent } }) =>
          budgetPercent !== undefined && meter(budgetPercent / 100, `${budgetPercent}% spent`),
        Credit: ({ credit, balance }) =>
          credit && (balance ? meter(+balance / +credit, `${balance} of ${credit}`) : `${credit} given`),
      },
      empty("No Tenant lists a namespace that you see."),
    ),
  ),
  card(
    "Waiting pods",
    table(
      queued,
      {
        Tenant: (each) => each.tenant,
        Place: (each) => each.place,
        Pod: (each) => link("pod", each, `${each.namespace}/${each.name}`),
        Gang: (each) => each.gang,
        Priority: (each) => each.priority,
        Waited: (each) => duration(each.waited_seconds),
        "Likely start": (each) => start(each.estimate?.likely_start),
        "Latest start": (each) => start(each.estimate?.latest_start),
        "Waits behind": (each) => each.estimate?.waits_behind ?? null,
        "Waits for": (each) => each.waits_for,
      },
      none(query, "No pod waits."),
    ),
  ),
  ...(budgets?.total
    ? budgets.rows.map(budget)
    : [
        card(
          "Privacy budgets",
          budgets
            ? empty("There are none. A PrivacyBudget limits private training on some data.")
            : forbidden("privacy budgets"),
        ),
      ]),
];
