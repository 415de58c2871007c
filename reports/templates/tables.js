// Tables: sorting, choosing columns, finding by name, and saving what is on the screen.

const MOST_PRINTED_COLUMNS = 9; // as in parts.html
const placeInStore = new WeakMap(); // of each row, before any sorting
const listUpdates = new WeakMap(); // for each list that can be searched, what applies the search

function setUpTable(block) {
  const table = block.querySelector("table");
  const headings = [...table.tHead.rows[0].cells];
  [...table.tBodies[0].rows].forEach((row, place) => placeInStore.set(row, place));
  headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(block, column)));
  labelCells(table);

  const name = block.dataset.file;
  const controls = element("div", { className: "controls" });
  controls.append(
    columnChooser(table),
    button("Save CSV", () => download(`${name}.csv`, csvOf(block), "text/csv")),
    button("Save LaTeX", () => download(`${name}.tex`, latexOf(block), "text/plain")),
    button("Copy LaTeX", (event) => copy(latexOf(block), event.target)),
  );
  block.append(controls);
  if (Number(block.dataset.first)) controls.prepend(...setUpList(block, table.tBodies[0], "th span, td:not(.number)"));
}

// On a narrow screen each row becomes a card, in which every value stands under its heading.
function labelCells(table) {
  const headings = [...table.tHead.rows[0].cells].map((heading) => heading.textContent);
  for (const cell of all(table, "td")) cell.dataset.label = headings[cell.cellIndex];
}

function sortBy(block, column) {
  const table = block.querySelector("table");
  const headings = [...table.tHead.rows[0].cells];
  const isNumeric = headings[column].classList.contains("number");
  const was = headings[column].getAttribute("aria-sort");
  const descending = was ? was === "ascending" : isNumeric;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", descending ? "descending" : "ascending");

  const sign = descending ? -1 : 1;
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (first, second) => {
    const cells = [first.cells[column], second.cells[column]];
    if (!isNumeric) return sign * collator.compare(cells[0].textContent, cells[1].textContent);
    const [a, b] = cells.map((cell) => parseFloat(cell.dataset.value));
    return Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0; // undefined values go last
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
  listUpdates.get(block)?.();
}

function columnChooser(table) {
  const [, ...headings] = table.tHead.rows[0].cells;
  const choices = element("div", { className: "choices", hidden: true });
  for (const heading of headings) {
    const box = element("input", { type: "checkbox", checked: !heading.hidden });
    box.addEventListener("change", () => {
      for (const row of table.rows) row.cells[heading.cellIndex].hidden = !box.checked;
      table.classList.toggle("very-wide", all(table, "thead th:not([hidden])").length > MOST_PRINTED_COLUMNS);
    });
    choices.append(element("label", {}, box, heading.textContent));
  }
  const opener = button("Columns", () => {
    choices.hidden = !choices.hidden;
    opener.ariaExpanded = !choices.hidden;
  });
  opener.ariaExpanded = false;
  return element("span", { className: "chooser" }, opener, choices);
}

// The headings and then every row, in the screen's order and with the screen's columns.
function shownPieces(block, [headings, rows]) {
  const table = block.querySelector("table");
  const lines = [headings, ...[...table.tBodies[0].rows].map((row) => rows[placeInStore.get(row)])];
  return lines.map((line) => inShownColumns(table, line));
}

// A last column of remarks has no heading on the screen, and is always kept.
function inShownColumns(table, line) {
  return line.filter((_, column) => !table.tHead.rows[0].cells[column]?.hidden);
}

function csvOf(block) {
  const lines = shownPieces(block, store[block.dataset.table].csv);
  return lines.map((line) => `${line.join(",")}\n`).join("");
}

function latexOf(block) {
  const { latex, comment, alignments } = store[block.dataset.table];
  const [head, ...body] = shownPieces(block, latex).map((line) => `${line.join(" & ")} \\\\`);
  const begin = `\\begin{tabular}{${inShownColumns(block.querySelector("table"), alignments).join("")}}`;
  return comment + [begin, "\\toprule", head, "\\midrule", ...body, "\\bottomrule", "\\end{tabular}", ""].join("\n");
}

// Shows the first items of `list` that match the search. Returns a count and a button for the rest.
function setUpList(block, list, namesSelector) {
  const search = block.closest(".close-ups")?.querySelector("input[type=search]");
  const count = element("span", { className: "shown-count" });
  let showsAll = false;
  const more = button("", () => {
    showsAll = !showsAll;
    update();
  });

  function update() {
    const words = (search?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const items = [...list.children];
    const matching = items.filter((item) => {
      const names = all(item, namesSelector).map((name) => name.textContent.toLowerCase());
      return words.every((word) => names.some((name) => name.includes(word)));
    });
    const first = Number(block.dataset.first);
    const shown = new Set(showsAll ? matching : matching.slice(0, first));
    for (const item of items) item.hidden = !shown.has(item);
    count.textContent = matching.length ? `${shown.size} of ${matching.length} shown.` : "Nothing here has that name.";
    count.hidden = shown.size === items.length;
    more.textContent = showsAll ? "Show fewer" : "Show all";
    more.hidden = matching.length <= first;
  }

  listUpdates.set(block, update);
  update();
  return [count, more];
}
