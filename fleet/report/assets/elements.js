// Builds the page's elements. Strings become text nodes, never markup.

const ROWS_AT_ONCE = 20;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const note = (text) => element("p", { className: "note" }, text);
const controls = (...children) => element("div", { className: "controls" }, ...children);
const panels = (...children) => element("div", { className: "panels" }, ...children);
const section = (title, ...children) =>
  element("section", { id: title.toLowerCase().replaceAll(" ", "-") }, element("h2", {}, title), ...children);
const panel = (title, remark, ...children) =>
  element("figure", {}, element("figcaption", {}, title, element("span", { className: "note" }, remark)), ...children);

function choice(title, options, choose, chosen = 0) {
  const select = element("select", { onchange: () => choose(select.selectedIndex) });
  select.append(...options.map((option) => element("option", {}, option)));
  select.selectedIndex = chosen;
  return options.length > 1 && element("label", {}, title, select);
}

const places = (values) => values.map((_, place) => place);

// Returns the values' indices in order, lowest first if `sign` is 1. Absent values come last.
function ranked(values, sign = 1) {
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  const known = places(values).filter((place) => !isAbsent(values[place]));
  known.sort((a, b) => sign * compare(values[a], values[b]));
  return [...known, ...places(values).filter((place) => isAbsent(values[place]))];
}

const columnsOf = (table) => Object.entries(table).map(([key, values]) => ({ key, title: titleOf(key), values }));

// Returns a table that sorts by a click on a heading. A long table can be searched, and shows more rows on request.
function table(columns, atOnce = ROWS_AT_ONCE) {
  const [body, more] = [element("tbody"), element("button")];
  let [order, limit, sought] = [places(columns[0].values), atOnce, ""];
  const isNumeric = columns.map(({ key, values }) => key !== "time" && values.some(Number.isFinite));

  function cell({ key, values }, column, row) {
    const text = formatted(key, values[row]);
    return element("td", { className: isNumeric[column] ? "number" : text.length > 32 ? "long" : "" }, text);
  }
  function fill() {
    const matches = (row) => columns.some(({ values }) => values[row]?.toLowerCase?.().includes(sought));
    const rows = sought ? order.filter(matches) : order;
    const line = (row) => element("tr", {}, ...columns.map((each, column) => cell(each, column, row)));
    body.replaceChildren(...rows.slice(0, limit).map(line));
    more.hidden = rows.length <= limit;
    more.textContent = `Show more of ${figure(rows.length)}`;
  }
  const headings = columns.map(({ title, values }, column) => {
    const heading = element("th", { className: isNumeric[column] ? "number" : "" }, element("button", {}, title));
    heading.onclick = () => {
      const direction = heading.ariaSort === "descending" ? "ascending" : "descending";
      for (const other of headings) other.ariaSort = other === heading ? direction : null;
      order = ranked(values, direction === "ascending" ? 1 : -1);
      fill();
    };
    return heading;
  });
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search the table" });
  search.oninput = () => { sought = search.value.toLowerCase(); fill(); };
  more.onclick = () => { limit *= 5; fill(); };
  fill();
  const whole = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  const scrolling = element("div", { className: "scroll" }, whole);
  return element("div", {}, scrolling, order.length > atOnce && controls(search, more));
}
