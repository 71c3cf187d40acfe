/* GNCAF benchmark: leaderboards */
{
  const words = new Intl.Collator(undefined, { numeric: true });

  const sort = heading => {
    const table = heading.closest("table"), body = table.tBodies[0];
    const cells = [...body.rows].map(row => row.cells[heading.cellIndex]);
    const isNumeric = cells.some(cell => "value" in cell.dataset);
    const first = heading.dataset.first ?? (isNumeric ? "descending" : "ascending");
    const order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? first;
    const sign = order === "ascending" ? 1 : -1, value = cell => parseFloat(cell.dataset.value);
    cells.sort((a, b) => isNumeric
      ? isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0
      : sign * words.compare(a.textContent, b.textContent));
    body.append(...cells.map(cell => cell.parentElement));
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = order;
  };

  for (const heading of document.querySelectorAll(".sortable thead tr:last-child th:not(:empty)")) {
    if (!heading.querySelector("button")) {
      const button = document.createElement("button");
      button.append(...heading.childNodes);
      heading.append(button);
    }
    heading.addEventListener("click", () => sort(heading));
  }

  addEventListener("beforeprint", () => {
    for (const table of document.querySelectorAll("table")) {
      table.classList.add("measured");
      const least = table.scrollWidth / parseFloat(getComputedStyle(table).fontSize);
      table.classList.remove("measured");
      table.style.setProperty("--least-width", least);
    }
  });
}
