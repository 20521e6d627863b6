// A table's calendar and charts are drawn when it is opened, so a large page opens quickly.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const RECENT_MONTHS = 6;

function takeData(place) {
  const script = place.querySelector(":scope > script");
  script?.remove();
  return script && JSON.parse(script.textContent);
}

function drawCalendar(place) {
  const calendar = takeData(place);
  if (!calendar) return;
  const months = new Map(), day = new Date(calendar.first);
  for (const { look, state, rows } of calendar.runs) {
    for (const count of rows) {
      const date = day.toISOString().slice(0, 10), name = date.slice(0, 7);
      const title = `${date}, ${state}` + (count === null ? "" : `: ${count.toLocaleString("en")} row${count === 1 ? "" : "s"}`);
      const cell = element("i", { className: look, title, textContent: day.getUTCDate() });
      if (!months.has(name)) {
        const label = day.toLocaleString("en", { month: "short", year: "numeric", timeZone: "UTC" });
        const box = place.appendChild(element("div"));
        box.append(element("small", { textContent: label }));
        months.set(name, box.appendChild(element("div", { className: "month" })));
        cell.style.gridColumn = day.getUTCDay() || 7;
      }
      months.get(name).append(cell);
      day.setUTCDate(day.getUTCDate() + 1);
    }
  }
  const quiet = [...place.children].slice(0, -RECENT_MONTHS).filter(box => !box.querySelector(".bad, .caution"));
  const more = element("button", { textContent: `Show all ${months.size} months`, hidden: !quiet.length });
  const hide = hidden => quiet.forEach(box => (box.hidden = hidden));
  more.onclick = () => { hide(false); more.remove(); };
  hide(true);
  place.nextElementSibling.append(more);
  place.onclick = ({ target }) => (place.nextElementSibling.querySelector("output").value = target.title);
}

function drawChart(place) {
  const figure = takeData(place);
  if (!figure) return;
  if (!window.Plotly) document.head.append(element("script", { text: document.getElementById("plotly").text }));
  if (matchMedia("(pointer: coarse)").matches) figure.layout.dragmode = false; // a drag scrolls the page
  Plotly.newPlot(place, figure.data, figure.layout, { responsive: true, displayModeBar: false });
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const level = document.querySelector(".filter [aria-pressed=true]")?.value;
  for (const table of tables) {
    const matches = words.every(word => table.dataset.words.includes(word));
    table.hidden = !matches || (level !== undefined && table.dataset.level !== level);
  }
  document.getElementById("no-match").hidden = tables.some(table => !table.hidden);
}

function press(button) {
  for (const other of all(".filter button")) other.ariaPressed = other === button && other.ariaPressed !== "true";
  filter();
}

function follow(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.hidden) {
    search.value = "";
    press(null);
  }
  for (let box = target; box; box = box.parentElement.closest("details")) box.open = true;
  target.scrollIntoView();
}

const tables = all(".table"), search = document.querySelector(".filter input");
for (const table of tables) {
  table.ontoggle = () => {
    all(".months", table).forEach(drawCalendar);
    all(".chart", table).forEach(drawChart);
  };
}
search.oninput = filter;
for (const button of all(".filter button")) button.onclick = () => press(button);
for (const link of all("a[href^='#']")) link.onclick = () => follow(link.hash);
for (const button of all(".command button")) {
  button.hidden = !navigator.clipboard;
  button.onclick = async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
  };
}
onhashchange = () => follow(location.hash);
follow(location.hash);
