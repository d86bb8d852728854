const body = document.querySelector("tbody");
const headings = [...document.querySelectorAll("th")];
const words = new Intl.Collator("en", { numeric: true });

// Numbers come before words, and empty cells last, whichever way the column is sorted.
function keyOf(cell) {
  const text = cell.dataset.value ?? cell.textContent;
  return { text, kind: text === "" ? 2 : Number.isNaN(Number(text)) ? 1 : 0 };
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const rows = [...body.rows].map((row) => ({ row, ...keyOf(row.cells[heading.cellIndex]) }));
  rows.sort((a, b) => a.kind - b.kind || sign * (a.kind ? words.compare(a.text, b.text) : a.text - b.text));
  body.replaceChildren(...rows.map((each) => each.row));
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
document.getElementById("hint").hidden = false;
