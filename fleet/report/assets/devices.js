// Results by device, and what the devices spent.

function devicesSection(run) {
  if (!run.devices.device) return section("Devices", note("No device has reported."));
  const view = { place: 0 };
  const drawn = (describe) => chart(() => describe(run, ...run.directions[view.place]));
  const has = (kind) => Object.keys(run.devices).some((key) => kindOf(key) === kind);
  const [scores, gains] = [has("test") && drawn(deviceScores), has("alone") && !run.personal.device && drawn(aloneOrFederated)];
  const showMetric = (place) => {
    view.place = place;
    [scores, gains].forEach((each) => each && each.reset());
  };
  const shown = Object.keys(run.devices).filter((key) => kindOf(key) !== "seconds" || key === "seconds/busy");
  const scored = [
    run.bestRound ? `Each device's score on its own test data, as of round ${run.bestRound}.` : "Each device's latest score on its own test data.",
    run.personal.device && "This is the shared model.",
    run.findsAnomalies && "This is the error of reconstruction, which anomalies raise.",
  ].filter(Boolean).join(" ");
  const remark = [
    has("gain") && `A gain above 0 means that ${has("final") ? "the model that the device chose" : "the federated model"} is better than training alone.`,
    `Times, rates and loads are medians, memory and temperature are peaks, and bytes and energy are totals. ${ABSENT} was not measured.`,
  ].filter(Boolean).join(" ");
  return section(
    "Devices",
    run.withheld && note(run.withheld),
    controls(choice("Metric", run.directions.map(([metric]) => metric), showMetric)),
    panels(
      scores && panel("Result by device", scored, scores),
      gains && panel("Alone or federated", "Both models, on the device's own test data.", gains),
    ),
    panels(panel("Every device", remark, table(someColumns(run.devices, shown)))),
  );
}

const metricTitle = (metric, direction) => label(metric, 40) + [", lower is better", "", ", higher is better"][direction + 1];

// Returns named bars for a few devices, or a ranked curve for many.
function byDevice(run, key, sign, title, detail = () => "", moreColumns = []) {
  const values = run.devices[key] ?? [];
  const rows = ranked(values, sign).filter((device) => !isAbsent(values[device]));
  const [names, sorted] = [rows.map((device) => run.devices.device[device]), rows.map((device) => values[device])];
  const hover = hovers(rows.map((device, row) => `${literal(names[row])}<br>${formatted(key, sorted[row])}${detail(device)}`));
  const figures = () => someColumns(run.devices, ["device", key, ...moreColumns], rows);
  if (rows.length > NAMED_ROWS) {
    const dots = { x: places(rows).map((row) => row + 1), y: sorted, mode: "markers", marker: { size: 5, color: colour(0) } };
    return { traces: [{ ...dots, ...hover }], figures, height: 340, xaxis: { title: "Devices, ranked" }, yaxis: { title, ...unitTicks(key) } };
  }
  const bars = {
    type: "bar", orientation: "h", x: sorted, y: places(rows), marker: { color: colour(0) },
    text: sorted.map((value) => formatted(key, value)), textposition: "auto", insidetextfont: { color: "white" },
  };
  return { traces: [{ ...bars, ...hover }], figures, height: heightFor(rows.length), xaxis: { title, ...unitTicks(key) }, yaxis: namedRows(names) };
}

function deviceScores(run, metric, direction) {
  const when = (device) => ` in round ${run.devices.scored_in_round[device]}`;
  return byDevice(run, `test/${metric}`, direction || 1, metricTitle(metric, direction), when, ["scored_in_round"]);
}

function aloneOrFederated(run, metric, direction) {
  const [alone, federated] = ["alone", "federated"].map((way) => run.devices[`${way}/${metric}`] ?? []);
  const gains = alone.map((value, device) => (isAbsent(value) || isAbsent(federated[device]) ? null : federated[device] - value));
  const rows = ranked(gains, direction || 1).filter((device) => gains[device] !== null);
  const names = rows.map((device) => run.devices.device[device]);
  const [before, after] = [alone, federated].map((values) => rows.map((device) => values[device]));
  const hover = hovers(names.map((name, row) => `${literal(name)}<br>Alone ${figure(before[row])}<br>Federated ${figure(after[row])}`));
  const figures = () => someColumns(run.devices, ["device", ...["alone", "federated", "gain"].map((way) => `${way}/${metric}`)], rows);
  const guide = { mode: "lines", line: { color: themed("faint"), width: 1 }, hoverinfo: "skip", showlegend: false };
  if (rows.length > NAMED_ROWS) {
    const ends = [Math.min(...before, ...after), Math.max(...before, ...after)];
    const dots = { x: before, y: after, mode: "markers", marker: { size: 5, color: colour(0), opacity: 0.6 }, showlegend: false };
    const side = direction && !run.findsAnomalies ? `: federating helped ${direction > 0 ? "above" : "below"} this line` : "";
    return {
      traces: [{ ...dots, ...hover }, { ...guide, x: ends, y: ends, name: `Equal${side}`, showlegend: true }],
      figures, height: 340, showlegend: true,
      xaxis: { title: `${label(metric, 40)} alone` }, yaxis: { title: `${label(metric, 40)} federated` },
    };
  }
  const links = { ...guide, x: places(rows).flatMap((row) => [before[row], after[row], null]), y: places(rows).flatMap((row) => [row, row, null]) };
  const dots = (name, x, marker) => ({ name, x, y: places(rows), mode: "markers", marker: { size: 11, ...marker }, ...hover });
  return {
    traces: [links, dots("Alone", before, { color: colour(1), symbol: "diamond" }), dots("Federated", after, { color: colour(0) })],
    figures, height: heightFor(rows.length), xaxis: { title: metricTitle(metric, direction) }, yaxis: namedRows(names),
  };
}

function costSection(run) {
  const measured = (keys) => keys.filter((key) => run.rounds[key]);
  const [bytes, energy] = [measured(["bytes_received", "bytes_sent"]), measured(["energy_joules"])];
  const byRound = (keys) => chart(() => ({
    traces: keys.map((key, place) => ({
      type: "bar", name: titleOf(key), meta: { key }, x: run.rounds.round, y: run.rounds[key], marker: { color: colour(place), line: { width: 0 } },
      ...hovers(run.rounds[key].map((value, at) => `Round ${at + 1}<br>${titleOf(key)}: ${formatted(key, value)}`)),
    })),
    height: 240, barmode: "stack", xaxis: roundAxis(run.rounds.round.length), yaxis: unitTicks(keys[0]),
  }));
  const share = (key) => `Measured on ${figure(run.devices[key].filter(Number.isFinite).length)} of ${figure(run.devices.device.length)} devices.`;
  const pair = (keys, title, ofDevice) => panels(
    panel(`${title} by round`, share(keys[0]), byRound(keys)),
    panel(`${titleOf(ofDevice)} by device`, "Over the whole run.", chart(() => byDevice(run, ofDevice, -1))),
  );
  return section(
    "Cost",
    bytes.length ? pair(bytes, "Bytes", bytes.at(-1)) : note("No device measured its bytes."),
    energy.length ? pair(energy, "Energy", energy[0]) : note("No device measured its energy."),
  );
}
