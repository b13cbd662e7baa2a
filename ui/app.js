import { AuthenticationError, operatorKey, fetchOverview, fetchRequests } from "./api.js";
import { getElement, getInput } from "./dom.js";
import { renderOverview } from "./overview.js";
import { isListInUse, renderRequests } from "./requests.js";

/** @import { RequestPage } from "./api.js" */

const REFRESH_MS = 2000;
const SEARCH_DEBOUNCE_MS = 250;

const listState = { before: "", next: "", changed: true };
let timer = 0;
/** Incremented to invalidate the refreshes in flight. */
let generation = 0;

/** @param {string} text */
function showNotice(text) {
  getElement("notice").textContent = text;
  getElement("notice").hidden = !text;
}

/** @param {boolean} locked */
function setLocked(locked) {
  getElement("unlock").hidden = !locked;
  getElement("dashboard").hidden = getElement("controls").hidden = locked;
}

function lockDashboard(reason = "") {
  generation += 1;
  operatorKey.clear();
  setLocked(true);
  showNotice(reason);
  getInput("key").focus();
}

/** @param {RequestPage} page */
function renderPage({ requests, next = "" }) {
  Object.assign(listState, { next, changed: false });
  renderRequests(requests);
  getElement("older").hidden = !next;
  getElement("newest").hidden = !listState.before;
  const emptyMessage = next ? "No match in this part of the ledger." : "No requests found.";
  getElement("list-note").textContent =
    requests.length > 0 ? "Open a request to see its timeline. That pauses the list." : emptyMessage;
}

const shouldRefreshList = () => listState.changed || (!listState.before && !isListInUse());

async function refreshDashboard() {
  if (operatorKey.get() === null) return lockDashboard(getElement("notice").textContent ?? "");
  const currentGeneration = ++generation;
  try {
    const [overview, page] = await Promise.all([
      fetchOverview(getInput("span").value),
      shouldRefreshList() &&
        fetchRequests({
          q: getInput("search").value,
          show: getInput("show").value,
          before: listState.before,
        }),
    ]);
    if (currentGeneration !== generation) return;
    setLocked(false);
    renderOverview(overview);
    if (page && shouldRefreshList()) renderPage(page);
    showNotice(overview.complete ? "" : "Still reading the ledger. The figures leave out its older rows.");
    getElement("dashboard").classList.remove("stale");
  } catch (error) {
    if (currentGeneration !== generation) return;
    if (error instanceof AuthenticationError) return lockDashboard(error.message);
    showNotice(`The figures cannot be refreshed: ${error instanceof Error ? error.message : error}`);
    getElement("dashboard").classList.add("stale");
  }
  if (!document.hidden) scheduleRefresh(REFRESH_MS);
}

/** @param {number} ms */
function scheduleRefresh(ms) {
  generation += 1;
  clearTimeout(timer);
  timer = setTimeout(refreshDashboard, ms);
}

/** @type {(before: string, ms?: number) => void} */
function loadPage(before, ms = 0) {
  Object.assign(listState, { before, changed: true });
  scheduleRefresh(ms);
}

/** Reads the key from the URL fragment, which is not sent to the server, and removes it from the URL. */
function initializeDashboard() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key) {
    operatorKey.set(key);
    history.replaceState(null, "", location.pathname);
  }
  scheduleRefresh(0);
}

getElement("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  operatorKey.set(getInput("key").value.trim());
  getInput("key").value = "";
  loadPage("");
});
getElement("lock").addEventListener("click", () => lockDashboard());
getElement("span").addEventListener("change", () => scheduleRefresh(0));
getElement("search").addEventListener("input", () => loadPage("", SEARCH_DEBOUNCE_MS));
getElement("show").addEventListener("change", () => loadPage(""));
getElement("older").addEventListener("click", () => loadPage(listState.next));
getElement("newest").addEventListener("click", () => loadPage(""));
document.addEventListener("visibilitychange", () => scheduleRefresh(0));
addEventListener("hashchange", initializeDashboard);
initializeDashboard();
