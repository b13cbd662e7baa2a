/**
 * Strings become text nodes, so nothing from the ledger is parsed as HTML.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** @param {string} id */
export const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const getInput = (id) => /** @type {HTMLInputElement} */ (getElement(id));

/** @type {(colourClass: string, text: string) => HTMLElement} */
export const createBadge = (colourClass, text) => createElement("span", `badge ${colourClass}`, text);

/** @param {...{colourClass: string, from: number, length: number}} parts As fractions of the track width. */
export function createTrack(...parts) {
  const spans = parts.map(({ colourClass, from, length }) => {
    const span = createElement("span", colourClass);
    span.style.left = `${100 * from}%`;
    span.style.width = `${100 * Math.min(length, 1 - from)}%`;
    return span;
  });
  return createElement("div", "track", ...spans);
}
