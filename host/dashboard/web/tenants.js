// The tree of tenants: what each has, may have, and has had.

import { h } from "./dom.js";
import { card, empty, forbidden, meter, none, table } from "./parts.js";
import { amount, number } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {Record<string, number>} Amounts */
/** @typedef {Record<string, string>} Quantities */
/** @typedef {{borrowed: Quantities, borrowedFrom?: Record<string, Quantities>}} Borrowing */
/** @typedef {Borrowing & {name: string, used: Quantities, guaranteed: Quantities, limit: Quantities}} Flavor */
/** @typedef {Borrowing & {flavors?: Flavor[], pastSharePercent?: number, budgetPercent?: number, conditions: {message?: string}[]}} Status */
/** @typedef {{name: string, depth: number, status: Status, namespaces: string[], share: number, weight: number, used: Amounts, guaranteed: Amounts, limit: Amounts, waiting: number, credit: string | null, balance: string | null, history: number[] | null}} Tenant */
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

/** A column for each day. All tenants' charts have one scale, on which `most` is the full height.
 * @type {(hours: number[], days: string[], unit: string, most: number) => Part[]} */
function chart(hours, days, unit, most) {
  const columns = hours.map((own, at) =>
    h("span", {
      style: `height: ${own > 0 ? Math.max(6, (100 * own) / most) : 0}%`,
      title: `${days[at]}: ${number(own)} ${unit}`,
    }),
  );
  const sum = hours.reduce((all, own) => all + own, 0);
  return [
    h("div", { class: "chart", "aria-hidden": "true" }, columns),
    h("div", { class: "faint" }, `${number(sum)} ${unit}`),
  ];
}

/** @type {(budgets: Rows<Budget> | null) => Part[]} */
function budgetCards(budgets) {
  if (budgets?.total) return budgets.rows.map(budget);
  const why = budgets
    ? empty("There are none. A PrivacyBudget limits private training on some data.")
    : forbidden("privacy budgets");
  return [card("Privacy budgets", why)];
}

/** @type {(content: {tenants: Rows<Tenant>, days: string[], unit: string, budgets: Rows<Budget> | null}, query: Query) => Part[]} */
export function tenantsPage({ tenants, days, unit, budgets }, query) {
  const most = Math.max(0, ...tenants.rows.flatMap((each) => each.history ?? []));
  return [
    card(
      "",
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
          [`Last ${days.length} days`]: ({ history }) => history && chart(history, days, unit, most),
          Budget: ({ status: { budgetPercent } }) =>
            budgetPercent !== undefined && meter(budgetPercent / 100, `${budgetPercent}% spent`),
          Credit: ({ credit, balance }) =>
            credit && (balance ? meter(+balance / +credit, `${balance} of ${credit}`) : `${credit} given`),
        },
        none(query, "No Tenant lists a namespace that you see."),
      ),
    ),
    ...budgetCards(budgets),
  ];
}
