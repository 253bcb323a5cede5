// Amounts and times as people read them.

/** @type {(value: number) => string} */
export const number = (value) => (Math.abs(value) >= 100 ? whole : fine).format(value);
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(milli: number) => string} */
export const units = (milli) => number(milli / 1000);

/** @type {(value: number) => string} */
export function bytes(value) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, Math.abs(value))) / 10));
  return `${number(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @type {(resource: string, value: number) => string} */
export function amount(resource, value) {
  if (resource === "cpu" || resource === "nvidia.com/gpu") return units(value);
  return /^(memory|ephemeral-storage|hugepages-)/.test(resource) ? bytes(value) : number(value);
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.001) return `${number(seconds * 1e6)} µs`;
  if (seconds > 0 && seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

let clockOffset = 0;

/** Ages go by berth's clock, since the viewer's may be wrong.
 * @type {(ms: number) => void} */
export function setClock(ms) {
  clockOffset = ms - Date.now();
}

/** @type {() => number} */
export const now = () => Date.now() + clockOffset;

/** @type {(ms: number) => string} */
export const age = (ms) => duration(Math.max(0, Math.floor((now() - ms) / 1000)));

/** @type {(time: string | number | null | undefined) => string} */
export const moment = (time) => (time ? new Date(time).toLocaleString() : "");

/** @type {(all: Record<string, number> | null | undefined) => string} */
export const requests = (all) =>
  Object.entries(all ?? {})
    .filter(([resource, value]) => resource !== "pods" && value > 0)
    .map(([resource, value]) => `${resource} ${amount(resource, value)}`)
    .join(", ");

/** @typedef {{likely_start: string, latest_start: string | null, waits_behind: string | null}} Estimate */

/** @type {(time: string | null | undefined) => string} */
export const start = (time) => (time ? moment(time) : "unknown");

/** @type {(estimate: Estimate | null | undefined) => string} */
export const whenItStarts = (estimate) =>
  [
    `Likely start: ${start(estimate?.likely_start)}. Latest: ${start(estimate?.latest_start)}.`,
    estimate?.waits_behind ? ` It waits behind ${estimate.waits_behind}.` : "",
  ].join("");
