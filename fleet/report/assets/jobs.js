// The sections that only some jobs have: outputs, anomalies and personal models.

function outputsSection({ outputs }) {
  if (!outputs.output) return null;
  const remark = `On the test data.${outputs.metric ? " The errors mae and rmse are in the output's own units." : ""}`;
  return section("Outputs", panels(panel("Result by output", remark, table(columnsOf(outputs)))));
}

function anomaliesSection({ anomalies }) {
  if (!anomalies.data) return null;
  const remark = "On the test data. False alarms are a share of the examples labelled normal, and recall of those labelled "
    + `anomalous. The last columns count examples. ${ABSENT} was not measured.`;
  const key = ["false_alarms", "flagged_unlabelled"].find((each) => anomalies[each]);
  const ofDevices = (values) => values.filter((_, row) => anomalies.data[row] === "device");
  const bars = (column, sign, more = {}) => chart(() => ({
    ...byDevice({ devices: { device: ofDevices(anomalies.device), [column]: ofDevices(anomalies[column]) } }, column, sign, titleOf(column)),
    ...more,
  }));
  const { data, device, ...results } = anomalies;
  const named = { data: data.map((whose, row) => device?.[row] ?? `The ${whose}`), ...results };
  return section(
    "Anomalies",
    device && panels(
      key && panel("Alarms by device", `${formatted("asked", anomalies.asked[0])} false alarms were asked for.`, bars(key, -1)),
      anomalies.auc && panel("ROC AUC by device", "1 is perfect, and 0.5 is guessing.", bars("auc", 1)),
    ),
    panels(panel("Thresholds", remark, table(columnsOf(named)))),
  );
}

function personalSection({ personal, personalModels, directions }) {
  if (!personal.device) return null;
  if (personal.chosen.includes("withheld")) return section("Personal models", note(`${personalModels} Under privacy, no device says what it chose.`));
  const metrics = directions.filter(([metric]) => personal[`final/${metric}`]);
  const view = { place: 0 };
  const scores = metrics.length > 0 && chart(() => personalScores(personal, ...metrics[view.place]));
  const columns = () => {
    const keys = ["shared", "alone", "personal", "gain"].map((model) => `${model}/${metrics[view.place]?.[0]}`);
    return someColumns(personal, ["device", "chosen", ...keys, "examples/test", "reason"]);
  };
  const listing = table(columns());
  const showMetric = (place) => {
    view.place = place;
    listing.update(columns());
    scores.reset();
  };
  return section(
    "Personal models",
    personalModels && note(personalModels),
    controls(choice("Metric", metrics.map(([metric]) => metric), showMetric)),
    scores && panels(panel("Each model by device", "On the device's own test data.", scores)),
    panels(panel("What each device chose", `It chose on validation data${scores ? ", so its test data may favour the other model" : ""}.`, listing)),
  );
}

function personalScores(personal, metric, direction) {
  const of = (model) => personal[`${model}/${metric}`] ?? [];
  const rows = ranked(of("final"), direction || 1).filter((device) => !isAbsent(of("final")[device]));
  const names = rows.map((device) => personal.device[device]);
  const isMany = rows.length > NAMED_ROWS;
  const models = [
    ["shared", "Shared", { color: colour(0) }], ["alone", "Alone", { color: colour(1), symbol: "diamond" }],
    ["personal", "Personal", { color: colour(2), symbol: "square", size: isMany ? 4 : 8 }],
    ["final", "Chosen", { color: themed("ink"), symbol: "circle-open", size: isMany ? 7 : 18 }],
  ].filter(([model]) => of(model).length);
  const score = (device, [model, name]) => `<br>${name} ${formatted("", of(model)[device])}`;
  const hover = hovers(rows.map((device, row) => literal(names[row]) + models.map((each) => score(device, each)).join("")));
  return {
    traces: models.map(([model, name, marker]) => ({
      name, x: rows.map((device) => of(model)[device]), y: places(rows), mode: "markers", marker: { size: isMany ? 5 : 12, ...marker }, ...hover,
    })),
    figures: () => someColumns(personal, ["device", ...models.map(([model]) => `${model}/${metric}`)], rows),
    height: heightFor(rows.length * 1.4), xaxis: { title: metricTitle(metric, direction) }, yaxis: namedRows(names),
  };
}
