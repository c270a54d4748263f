// Filtering, sorting and the choice of theme. The report is complete without them.

/** @typedef {(one: HTMLElement, other: HTMLElement) => number} Order */

/** @type {(key: string) => Order} */
const ascending = (key) => (one, other) => Number(one.dataset[key]) - Number(other.dataset[key]);

/** @type {Record<string, Order>} */
const ORDERS = {
  rank: ascending("rank"),
  cost: (one, other) => ascending("cost")(other, one),
  saving: (one, other) => ascending("saving")(other, one),
  name: (one, other) => String(one.dataset.name).localeCompare(String(other.dataset.name)),
};

/**
 * @param {ParentNode} parent
 * @param {string} selector
 * @returns {HTMLElement[]}
 */
function all(parent, selector) {
  return Array.from(parent.querySelectorAll(selector));
}

/**
 * All that a card says, with the names that it shows only in part.
 * @param {HTMLElement} card
 * @returns {string}
 */
function textOf(card) {
  const names = all(card, "code[title]").map((name) => name.title);
  return [card.textContent, ...names].join(" ").toLowerCase();
}

/** @param {HTMLFormElement} controls */
function enableControls(controls) {
  const cards = all(document, ".card").map((card) => ({
    card,
    row: document.getElementById(`row-${card.dataset.rank}`),
    text: textOf(card),
  }));
  controls.filter.addEventListener("input", () => {
    const words = String(controls.filter.value).toLowerCase().split(/\s+/);
    for (const { card, row, text } of cards) {
      card.hidden = !words.every((word) => text.includes(word));
      if (row) row.hidden = card.hidden;
    }
    const shown = cards.filter(({ card }) => !card.hidden).length;
    controls.shown.value = shown < cards.length ? `${shown} of ${cards.length}` : "";
  });
  controls.order.addEventListener("change", () => {
    const order = ORDERS[controls.order.value];
    for (const { card, row } of [...cards].sort((one, other) => order(one.card, other.card))) {
      for (const element of [card, row]) {
        if (element && element.parentNode) element.parentNode.appendChild(element);
      }
    }
  });
  controls.addEventListener("submit", (event) => event.preventDefault());
  controls.hidden = false;
}

/** @param {HTMLElement} button */
function enableTheme(button) {
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  button.addEventListener("click", () => {
    isDark = !isDark;
    document.documentElement.style.colorScheme = isDark ? "dark" : "light";
  });
  button.hidden = false;
}

Array.from(document.forms).forEach(enableControls);
all(document, "#theme").forEach(enableTheme);
