// Who waits, and what each tenant has and may have.

import { h } from "./dom.js";
import { card, empty, forbidden, link, meter, none, table } from "./parts.js";
import { amount, duration, number } from "./words.js";

/** @import {Part, Tag} from "./dom.js" */
/** @import {Query, Rows} from "./parts.js" */
/** @typedef {Record<string, number>} Amounts */
/** @typedef {{tenant: string, place: number, namespace: string, name: string, gang: string | null, priority: number, waited_seconds: number, waits_for: string}} Queued */
/** @typedef {{name: string, namespaces: string[], share: number, weight: number, used: Amounts, guaranteed: Amounts, limit: Amounts, waiting: number, credit: string | null, balance: string | null}} Tenant */
/** @typedef {{epsilon: string, delta: string}} Loss */
/** @typedef {{name: string, left: Loss, locked: Loss, held: Loss, spent: Loss, spenders: {name: string, epsilon: string}[]}} Block */
/** @typedef {{namespace: string, name: string, problem: string | null, blocks: Rows<Block>}} Budget */

/** @type {(tenant: Tenant) => Tag[]} */
function quota({ used, guaranteed, limit }) {
  const resources = Object.keys({ ...used, ...guaranteed, ...limit }).sort();
  return resources.map((resource) => {
    const bounds = Object.entries({ guaranteed, limit }).filter(([, all]) => resource in all);
    const words = bounds.map(([name, all]) => `, ${name} ${amount(resource, all[resource])}`);
    return h("div", {}, `${resource} ${amount(resource, used[resource] ?? 0)}`, h("span", { class: "faint" }, words));
  });
}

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
        Tenant: (each) => each.name,
        Namespaces: (each) => each.namespaces.join(", "),
        Share: (each) => meter(each.share, `${Math.round(100 * each.share)}%`),
        Weight: (each) => number(each.weight),
        "Use and quota": quota,
        Waiting: (each) => number(each.waiting),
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
