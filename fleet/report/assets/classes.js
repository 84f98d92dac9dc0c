// Charts of each device's classes, and of the classes that the model confuses.

function classesSection({ labels, confusion, recall, isPrivate }) {
  if (!labels && !confusion) return null;
  const cut = (shown, which) => (shown.of > NAMED_ROWS ? ` The ${NAMED_ROWS} ${which} of ${figure(shown.of)} classes are named.` : "");
  return section(
    "Classes",
    labels && panels(panel("Label mix", `Each class's share of a device's ${isPrivate ? "test " : ""}data.${cut(labels, "commonest")}`, chart(() => labelMix(labels)))),
    confusion && panels(
      panel(
        "Confusion matrix",
        `Round ${confusion.round}, shaded by the share of each true class.${cut(confusion, "most confused")}`,
        chart(() => confusionMatrix(confusion)),
      ),
      panel("Recall by class", "The share of each class's test examples that the model gets right, the lowest first.", table(columnsOf(recall), 10)),
      confusion.mistakes.true && panel("Commonest mistakes", "", table(columnsOf(confusion.mistakes))),
    ),
  );
}

// Returns a heatmap of each row's shares. The colour scale ignores the "all others" column, which would swamp it.
function sharesMap(counts, describe, inCell) {
  const totals = counts.map((row) => row.reduce((sum, count) => sum + count, 0));
  const shares = counts.map((row, y) => row.map((count) => (totals[y] ? count / totals[y] : null)));
  const hover = (count, x, y) => `${describe(x, y)}<br>${figure(count)} of ${figure(totals[y])} examples`;
  const hasRoom = counts.length <= NAMED_ROWS + 1 && counts[0].length <= (innerWidth < 500 ? 10 : 15);
  return heatmap(shares, {
    zmin: 0, zmax: shares.reduce((most, row) => Math.max(most, ...row.slice(0, NAMED_ROWS)), 0),
    colorbar: { tickformat: ".0%" },
    ...hovers(counts.map((row, y) => row.map((count, x) => hover(count, x, y)))),
    ...(hasRoom && {
      text: counts.map((row, y) => row.map((count, x) => (count ? inCell(count, shares[y][x]) : ""))),
      texttemplate: "%{text}", textfont: { size: 11 },
    }),
  });
}

// Returns the columns of a table with a row for each name and a column for each class.
function countsTable(title, names, classes, counts, format) {
  const column = (name, x) => ({ key: "", title: name, values: counts.map((row) => row[x]), format });
  return [{ key: "", title, values: names }, ...classes.map(column)];
}

function labelMix({ devices, classes, examples }) {
  // Many devices are grouped by their main class, so that a pattern shows.
  const main = examples.map((row) => {
    const most = Math.max(...row.slice(0, NAMED_ROWS));
    return row.indexOf(most) - most / row.reduce((sum, count) => sum + count, 1);
  });
  const rows = devices.length > NAMED_ROWS ? ranked(main) : places(devices);
  const describe = (x, y) => `${literal(devices[rows[y]])}<br>${literal(classes[x])}`;
  const percent = (_, share) => (share < 0.005 ? "&lt;1%" : `${Math.round(share * 100)}%`);
  const totals = examples.map((row) => row.reduce((sum, count) => sum + count, 0));
  const withShare = (count, row) => `${figure(count)} (${Math.round((100 * count) / totals[row])}%)`;
  return {
    figures: () => countsTable("Device", devices, classes, examples, withShare),
    traces: [sharesMap(rows.map((device) => examples[device]), describe, percent)], height: heightFor(rows.length),
    xaxis: namedAxis(classes, { title: "Class" }), yaxis: namedRows(rows.map((device) => devices[device])),
  };
}

function confusionMatrix({ classes, examples }) {
  const describe = (x, y) => `True: ${literal(classes[y])}<br>Predicted: ${literal(classes[x])}`;
  return {
    figures: () => countsTable("True class", classes, classes.map((name) => `Predicted ${name}`), examples),
    traces: [sharesMap(examples, describe, figure)], height: heightFor(classes.length) + 110,
    xaxis: namedAxis(classes, { title: "Predicted" }), yaxis: namedRows(classes, { title: "True" }),
  };
}
