/**
 * @typedef {object} ActivityTotals
 * @property {Record<string, number | undefined>} endings
 * @property {Record<string, number | undefined>} classes
 * @property {number} rescued
 * @property {number} on_fallback
 * @property {number} slots_used
 * @property {number} forced_ok
 * @property {number} unpriced_calls
 * @property {number} cost_usd
 * @property {number} repair_cost_usd
 *
 * @typedef {object} ModelTotals
 * @property {string} name
 * @property {number} calls
 * @property {number} failures
 * @property {number} stood_in
 * @property {number} moved_away
 * @property {number} latency_ms Total latency of all calls.
 * @property {number} cost_usd
 *
 * @typedef {{model: string, breaker: string, refusal?: string}} HealthSnapshot
 *
 * @typedef {object} Overview
 * @property {boolean} complete
 * @property {number} start
 * @property {number} bar_ms
 * @property {boolean} has_opening
 * @property {{spent_usd: number, limit_usd: number | null, stopped: boolean} | null} spend
 * @property {ActivityTotals} total
 * @property {ActivityTotals} today
 * @property {ActivityTotals[]} bars
 * @property {ModelTotals[]} models
 * @property {HealthSnapshot[]} lanes
 *
 * @typedef {object} Attempt A ledger row; NULL columns are omitted.
 * @property {number} step
 * @property {string} kind
 * @property {number} started
 * @property {string} [session]
 * @property {string} [key]
 * @property {number} [slot]
 * @property {string} [model_asked]
 * @property {string} [model_used]
 * @property {string} [deployment]
 * @property {number} [status]
 * @property {string} [class]
 * @property {string} [repair]
 * @property {string} [ending]
 * @property {string} [reason]
 * @property {number} [wait_ms]
 * @property {number} [latency_ms]
 * @property {number} [billed_estimated]
 * @property {number} [cost] In billionths of a dollar.
 *
 * @typedef {{id: string, attempts: Attempt[]}} LoggedRequest
 * @typedef {{requests: LoggedRequest[], next?: string}} RequestPage
 */

const STORAGE_KEY = "tsugi-operator-key";

export const operatorKey = {
  get: () => sessionStorage.getItem(STORAGE_KEY),
  set: (/** @type {string} */ key) => sessionStorage.setItem(STORAGE_KEY, key),
  clear: () => sessionStorage.removeItem(STORAGE_KEY),
};

export class AuthenticationError extends Error {}

/**
 * @param {string} route
 * @param {Record<string, string>} query
 */
async function fetchJson(route, query) {
  const response = await fetch(`/ui/api/${route}?${new URLSearchParams(query)}`, {
    headers: { authorization: `Bearer ${operatorKey.get()}` },
    signal: AbortSignal.timeout(15_000),
  });
  if (response.status === 401) throw new AuthenticationError("That is not the operator key.");
  const body = await response.json();
  if (response.status === 403) throw new AuthenticationError(body.error.message);
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

/** @type {(span: string) => Promise<Overview>} */
export const fetchOverview = (span) => fetchJson("overview", { span });

/** @type {(query: {q: string, show: string, before: string}) => Promise<RequestPage>} */
export const fetchRequests = (query) => fetchJson("requests", query);
