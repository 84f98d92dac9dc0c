// What each device did in each round.

const PHASES = [["receiving", 5], ["preparing", 4], ["evaluating", 2], ["training", 0], ["sending", 1], ["waiting", 9]];

// Decodes a column that packing.py packed. Returns a row of rounds for each device.
async function unpacked(text, rounds) {
  const compressed = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / 4;
  const values = new Float32Array(planes.map((_, at) => planes[(at % 4) * count + (at >> 2)]).buffer);
  return Array.from({ length: count / rounds }, (_, row) => values.subarray(row * rounds, (row + 1) * rounds));
}

async function timelineSection(run, packed) {
  if (!packed["seconds/busy"]) return section("Timeline", note("No device has finished a round."));
  const rounds = run.rounds.round.length;
  const grid = new Map();
  const load = async (key) => grid.has(key) || grid.set(key, await unpacked(packed[key], rounds));
  await Promise.all(Object.keys(packed).filter((key) => key === "missed" || kindOf(key) === "seconds").map(load));

  const keys = [...new Set(["seconds/busy", ...Object.keys(packed).filter((key) => packed[key] && key !== "missed")])];
  const leftOut = Object.keys(packed).filter((key) => !packed[key]).map(titleOf);
  // The last round also holds the final evaluation, so the one before it is more typical.
  const view = { key: keys[0], round: rounds > 2 ? rounds - 1 : rounds, all: false };
  const slider = element("input", { type: "range", min: 1, max: rounds, value: view.round });
  const shownRound = element("output", {}, `${view.round} of ${rounds}`);
  const oneRound = chart(() => roundBars(run, grid, view));
  const showRound = (round) => {
    view.round = slider.value = round;
    shownRound.value = `${round} of ${rounds}`;
    oneRound.draw();
  };
  slider.oninput = () => showRound(Number(slider.value));
  const overview = chart(() => roundsMap(run, grid, view), (point) => showRound(point.x));
  const showKey = async (place) => {
    await load(keys[place]);
    view.key = keys[place];
    overview.draw();
  };
  const showAll = (chosen) => {
    view.all = Boolean(chosen);
    [overview, oneRound].forEach((each) => each.draw());
  };
  const devices = run.devices.device.length;
  return section(
    "Timeline",
    controls(
      choice("Figure", keys.map(titleOf), showKey),
      devices > NAMED_ROWS && choice("Devices", [`top ${NAMED_ROWS}`, `all ${figure(devices)}`], showAll),
      element("label", {}, "Round", slider, shownRound),
    ),
    panels(
      panel("Every round", "A cross marks a fault, and a gap has no figure. Click on a round to open it.", overview),
      panel("One round", "The slowest device comes first. The dotted line is the round's end.", oneRound),
    ),
    leftOut.length && note(`To keep the page small, these are by round only in --csv: ${leftOut.join(", ")}.`),
  );
}

function roundsMap(run, grid, { key, all }) {
  const [values, missed] = [grid.get(key), grid.get("missed")];
  const mean = (row) => row.reduce((sum, value) => sum + value, 0) / row.length;
  const higherIsBetter = key === "examples_per_second" || new Map(run.directions).get(nameOf(key)) > 0;
  const order = ranked(values.map((row) => mean(row.filter(Number.isFinite))), higherIsBetter ? 1 : -1);
  const rows = all ? order : order.slice(0, NAMED_ROWS);
  const names = rows.map((device) => run.devices.device[device]);
  const z = rows.map((device) => Array.from(values[device], (value) => (isAbsent(value) ? null : value)));
  const faults = rows.flatMap((device, y) => run.rounds.round.filter((x) => missed[device][x - 1]).map((x) => ({ x, y })));
  const cells = heatmap(z, {
    x: run.rounds.round, y: places(rows), colorbar: unitTicks(key),
    text: names.map((name) => Array(z[0].length).fill(literal(name))),
    hovertemplate: `%{text}<br>Round %{x}: %{z:.3~${unitOf(key) === "B" ? "s" : "r"}}${unitOf(key)}<extra></extra>`,
  });
  const crosses = {
    x: faults.map(({ x }) => x), y: faults.map(({ y }) => y), mode: "markers",
    marker: { symbol: "x", size: rows.length > NAMED_ROWS ? 3 : 8, color: themed("bad") },
    ...hovers(faults.map(({ x, y }) => `${literal(names[y])}<br>Round ${x}: a fault`)),
  };
  return {
    traces: [cells, crosses], showlegend: false, height: heightFor(rows.length), yaxis: namedRows(names),
    xaxis: { ...roundAxis(z[0].length), showgrid: false, range: [0.5, z[0].length + 0.5] },
  };
}

function roundBars(run, grid, { round, all }) {
  const at = (key, device) => grid.get(key)?.[device][round - 1];
  // A device that never answered counts as the slowest.
  const busy = run.devices.device.map((_, device) => {
    const seconds = at("seconds/busy", device);
    return isAbsent(seconds) && at("missed", device) ? Number.MAX_VALUE : seconds;
  });
  const order = ranked(busy, -1).filter((device) => !isAbsent(busy[device]));
  const [silent, timed] = [true, false].map((wanted) => order.filter((each) => (busy[each] === Number.MAX_VALUE) === wanted));
  const rows = all ? order : [...silent.slice(0, Math.max(5, NAMED_ROWS - timed.length)), ...timed].slice(0, NAMED_ROWS);
  const names = rows.map((device) => run.devices.device[device]);
  const traces = PHASES.filter(([phase]) => grid.has(`seconds/${phase}`)).map(([phase, shade]) => {
    const x = rows.map((device) => at(`seconds/${phase}`, device)).map((value) => (isAbsent(value) ? null : value));
    return {
      type: "bar", orientation: "h", name: capital(phase), x, y: places(rows),
      marker: { color: colour(shade), opacity: phase === "waiting" ? 0.3 : 1, line: { width: 0 } },
      ...hovers(names.map((name, row) => `${literal(name)}<br>${capital(phase)}: ${formatted("seconds/", x[row])}`)),
    };
  });
  const faulty = places(rows).filter((row) => at("missed", rows[row]));
  traces.push({
    x: faulty.map(() => 0), y: faulty, mode: "markers", name: "Fault", cliponaxis: false,
    marker: { symbol: "x", size: 8, color: themed("bad") }, ...hovers(faulty.map((row) => `${literal(names[row])}<br>A fault`)),
  });
  const end = run.rounds.seconds[round - 1];
  return {
    traces, barmode: "stack", bargap: rows.length > NAMED_ROWS ? 0 : 0.25, showlegend: true,
    height: heightFor(run.devices.device.length), xaxis: { title: "Seconds", rangemode: "tozero" }, yaxis: namedRows(names),
    shapes: [{ type: "line", x0: end, x1: end, yref: "paper", y0: 0, y1: 1, line: { dash: "dot", width: 1, color: themed("faint") } }],
  };
}
