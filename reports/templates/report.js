for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const isNumeric = heading.classList.contains("number");
      const was = heading.getAttribute("aria-sort");
      const descending = was ? was === "ascending" : isNumeric;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

      const sign = descending ? -1 : 1;
      const compare = (first, second) => {
        const cells = [first.cells[column], second.cells[column]];
        if (!isNumeric) return sign * cells[0].textContent.localeCompare(cells[1].textContent, "en", { numeric: true });
        const [a, b] = cells.map((cell) => parseFloat(cell.dataset.value));
        return Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) || 0; // undefined values go last
      };
      table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
    });
  });
}

// Linked here, so that the file holds each figure once.
for (const link of document.querySelectorAll("figure a.save")) link.href = link.closest("figure").querySelector("img").src;
