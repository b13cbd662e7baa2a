/** @param {number} number */
export const formatCount = (number) => number.toLocaleString("en-US");

/** @param {number} amount */
export function formatDollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? 4 : 2;
  if (amount > 0 && amount < 0.0001) return "<$0.0001";
  return amount.toLocaleString("en-US", {
    style: "currency",
    currency: "USD",
    minimumFractionDigits: digits,
  });
}

/** @type {(part: number, total: number) => string} */
export function formatPercent(part, total) {
  const percentage = total > 0 ? (100 * part) / total : 0;
  return percentage > 0 && percentage < 0.1 ? "<0.1%" : `${Number(percentage.toFixed(1))}%`;
}

/** @param {number} ms */
export const formatDuration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

/** @type {(time: number, parts: Intl.DateTimeFormatOptions) => string} */
export const formatTime = (time, parts) =>
  new Date(time).toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...parts });

/** @param {string} name */
export const formatName = (name) => name.replaceAll("_", " ");
