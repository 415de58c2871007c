// Comparing any two rows. differences.py has computed and written every outcome.

function setUpPairs(block) {
  const metrics = store[block.dataset.pairs];
  const pickers = all(block, "select");
  const [table, seedTable] = all(block, "table");

  function update() {
    const rows = pickers.map((picker) => picker.selectedIndex);
    const names = pickers.map((picker) => picker.selectedOptions[0].textContent);
    const headings = table.tHead.rows[0].cells;
    headings[1].textContent = names[0];
    headings[2].textContent = names[1];
    metrics.forEach((metric, index) => {
      const outcome = rows[0] === rows[1] ? sameRow(headings.length - 3) : outcomeOf(metric, ...rows);
      const reading = outcome.at(-1).replace(/{first}|{second}/, (word) => names[word === "{first}" ? 0 : 1]);
      const numbers = [...rows.map((row) => metric.scores[row]), ...outcome.slice(0, -1)];
      const line = table.tBodies[0].rows[index];
      line.replaceChildren(line.cells[0], ...numbers.map(numberCell), element("td", {}, reading));
    });
    labelCells(table);
    if (seedTable) showSeeds(rows, names);
  }

  function showSeeds(rows, names) {
    const heading = (text, className = "") => element("th", { scope: "col", className }, text);
    const seeds = [...new Set(rows.flatMap((row) => Object.keys(metrics[0].seeds[row])))];
    seeds.sort((first, second) => first - second);
    const seedHeadings = seeds.map((seed) => heading(`Seed ${seed}`, "number"));
    seedTable.tHead.replaceChildren(element("tr", {}, heading("Row"), ...seedHeadings));
    const lines = metrics.flatMap((metric, index) =>
      rows.map((row, side) => {
        const title = `${table.tBodies[0].rows[index].cells[0].textContent}: ${names[side]}`;
        const scores = seeds.map((seed) => numberCell(metric.seeds[row][seed] ?? ""));
        return element("tr", {}, element("th", { scope: "row" }, title), ...scores);
      }),
    );
    seedTable.tBodies[0].replaceChildren(...lines);
    labelCells(seedTable);
  }

  block.addEventListener("change", update);
  update();
}

function outcomeOf(metric, first, second) {
  const [lower, higher] = first < second ? [first, second] : [second, first];
  const earlierPairs = lower * metric.scores.length - (lower * (lower + 1)) / 2;
  const bothWays = metric.outcomes[metric.places[earlierPairs + higher - lower - 1]];
  return bothWays[first < second ? 0 : 1];
}

function sameRow(cells) {
  return [...Array(cells - 1).fill(""), "Choose two different rows"];
}

function numberCell(text) {
  return element("td", { className: "number" }, text);
}
