// The table of pairs. Cells are set as text, never as markup.
const PAGE = 25, TEXT_COLUMNS = 3;
const rows = JSON.parse(document.getElementById("pair-rows").textContent);
const headings = [...document.querySelectorAll("#pairs th")];
const search = document.getElementById("search"), more = document.getElementById("more");
let limit = PAGE;

function draw() {
  const terms = search.value.normalize().toLowerCase().split(/\s+/).filter(Boolean);
  const found = rows.filter(row => terms.every(term => row.slice(0, TEXT_COLUMNS).some(cell => cell.toLowerCase().includes(term))));
  const body = document.createElement("tbody");
  for (const row of found.slice(0, limit)) {
    const line = body.insertRow();
    row.forEach((value, column) => {
      line.insertCell().textContent = typeof value === "number" ? value.toFixed(column > 4 ? 3 : 2) : value ?? "";
    });
  }
  document.querySelector("#pairs tbody").replaceWith(body);
  document.getElementById("shown").textContent = `${Math.min(limit, found.length)} of ${found.length} pairs`;
  more.hidden = found.length <= limit;
}

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headings.forEach(other => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (a, b) => column < TEXT_COLUMNS ? a.localeCompare(b) : a - b;
  rows.sort((a, b) => (a[column] === null) - (b[column] === null) || sign * order(a[column], b[column]));
  draw();
}));
search.addEventListener("input", () => { limit = PAGE; draw(); });
more.addEventListener("click", () => { limit *= 4; draw(); });
draw();
