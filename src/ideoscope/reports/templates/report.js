// Vega writes each mark's description into its aria-label.
const hover = document.getElementById("hover");
document.addEventListener("mousemove", (event) => {
  const text = event.target.matches("path[aria-label]") && event.target.getAttribute("aria-label");
  hover.hidden = !text;
  if (!text) return;
  hover.textContent = text;
  hover.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - 350))}px`;
  hover.style.top = `${Math.min(event.clientY + 14, innerHeight - hover.offsetHeight - 4)}px`;
});

for (const figure of document.querySelectorAll("figure.chart")) {
  figure.querySelector("button").addEventListener("click", () => {
    const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
    link.download = `${figure.dataset.name}.svg`;
    link.click();
  });
}

// A long folded table gets a box that filters its rows.
for (const folded of document.querySelectorAll("details")) {
  const rows = [...folded.querySelectorAll("tbody tr")];
  if (rows.length < 30) continue;
  const box = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter the rows" });
  box.setAttribute("aria-label", box.placeholder);
  box.addEventListener("input", () => {
    const words = box.value.toLowerCase().split(" ");
    for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  });
  folded.querySelector("summary").after(box);
}
