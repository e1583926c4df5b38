// The table of any two variants, and copying and printing all tables.
const PRINTED_WIDTH = 660; // in pixels: A4 or Letter, less the margins and a card's padding

function makeCell({ text, interval, p, clear }) {
  const small = (className, words) => [" ", make("small", { className }, words)];
  const figure = make("span", { className: clear ? "clear" : "" }, text);
  return make("td", {}, figure, ...(interval ? small("interval", `(${interval})`) : []), ...(p ? small("p", p) : []));
}

function showPair(card, { metrics, means, differences }) {
  const [first, second] = [...card.querySelectorAll("select")].map(({ value }) => value);
  const headings = ["Metric", first, second, "Difference"].map((name) => make("th", { scope: "col" }, name));
  const rows = metrics.map((metric, at) => {
    const difference = first === second ? { text: "-" } : differences[first][second][at];
    const cells = [means[first][at], means[second][at], difference].map(makeCell);
    return make("tr", {}, make("th", { scope: "row" }, metric), ...cells);
  });
  card.querySelector("table").replaceChildren(make("thead", {}, make("tr", {}, ...headings)), make("tbody", {}, ...rows));
}

/** An apostrophe keeps a spreadsheet from running a name as a formula. */
function spreadsheetText(text) {
  const line = text.replace(/\s+/g, " ").trim();
  return /^[=+\-@"]/.test(line) && line !== "-" && Number.isNaN(Number(line)) ? `'${line}` : line;
}

/** Separated by tabs, with columns of their own for the ends of intervals and for p-values. */
function tableText(table) {
  const [head, ...body] = [...table.rows].map((row) => [...row.cells]);
  const columns = head.flatMap(({ textContent: heading }, at) => {
    const part = (selector) => body.map((row) => row[at].querySelector(selector)?.textContent ?? "");
    const ends = part(".interval").map((text) => text.slice(1, -1).split(" to "));
    const extras = [
      [`${heading}, published`, ...part("small:not([class])").map((text) => text.slice(1, -1))],
      [`${heading}, low`, ...ends.map(([low]) => low)],
      [`${heading}, high`, ...ends.map(([, high]) => high ?? "")],
      [`${heading}, p`, ...part(".p").map((text) => text.replace(/^p (= )?/, ""))],
    ];
    const figures = [heading, ...body.map((row) => (row[at].querySelector("span") ?? row[at]).textContent)];
    return [figures, ...extras.filter(([, ...cells]) => cells.some(Boolean))];
  });
  return columns[0].map((_, row) => columns.map((column) => spreadsheetText(column[row])).join("\t")).join("\n");
}

document.querySelectorAll(".pairs").forEach((card, at) => {
  card.onchange = () => showPair(card, report.pairs[at]);
  card.onchange();
});

for (const card of document.querySelectorAll(".table")) {
  const button = make("button", { title: "Copy this table for a spreadsheet" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(tableText(card.querySelector("table")));
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  card.append(button);
}

// On paper nothing unfolds or scrolls, so tables are opened, and shrunk to the page's width.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
  const tables = document.querySelectorAll("table");
  for (const table of tables) {
    table.className = "printed";
    table.style.cssText = "width: min-content";
    table.style.cssText = `--fit: ${Math.min(1, PRINTED_WIDTH / table.offsetWidth)}`;
  }
  window.onafterprint = () => {
    for (const details of folded) details.open = false;
    for (const table of tables) table.className = "";
  };
});
