// Names and numbers as the page shows them.

const ABSENT = "–";
const TITLES = new Map(Object.entries({
  "seconds/busy": "Time at work", "examples/train": "Training examples", "examples/test": "Test examples",
  "examples/train_noised": "Training examples, noised",
  examples_per_second: "Examples a second", bytes_received: "Received", bytes_sent: "Sent",
  peak_memory_bytes: "Peak memory", cpu_load: "CPU load", gpu_load: "GPU load", temperature_c: "Temperature",
  energy_joules: "Energy", tensorflow: "TensorFlow", pytorch: "PyTorch",
  text: "Notice", auc: "ROC AUC", asked: "False alarms asked",
  flagged_unlabelled: "Flagged, of unlabelled", cpus: "Cores", timezone: "Time zone",
}));
const KINDS = new Map(Object.entries({
  test: "Test", train: "Training", server: "Server", alone: "Alone:", federated: "Federated:", seconds: "Time",
  shared: "Shared:", personal: "Personal:", final: "Chosen:", gain: "Gain over alone:",
}));
const RATES = ["asked", "false_alarms", "flagged_unlabelled"];

const kindOf = (key) => key.split("/")[0];
const nameOf = (key) => key.slice(key.indexOf("/") + 1);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const isAbsent = (value) => value === null || value === undefined || Number.isNaN(value);

function titleOf(key) {
  if (TITLES.has(key)) return TITLES.get(key);
  return key.includes("/") ? `${KINDS.get(kindOf(key))} ${nameOf(key)}` : capital(key.replaceAll("_", " "));
}

function figure(value) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-4)) return value.toExponential(2);
  return size >= 1000 || Number.isInteger(value) ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
}

function amount(value, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value)) / 3));
  return `${figure(value / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

function unitOf(key) {
  if (key.includes("/")) return kindOf(key) === "seconds" ? "s" : "";
  return key.includes("bytes") ? "B" : { energy_joules: "J", temperature_c: "°C", temperature: "°C" }[key] ?? "";
}

function formatted(key, value) {
  if (isAbsent(value)) return ABSENT;
  if (typeof value === "string") return value;
  if (key === "time") return `${new Date(value * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  if (key === "cpu_load" || key === "gpu_load") return `${Math.round(value * 100)}%`;
  if (RATES.includes(key)) return `${Number((value * 100).toPrecision(3))}%`;
  if (kindOf(key) === "gain") return `${value > 0 ? "+" : ""}${figure(value)}`;
  const unit = unitOf(key);
  return unit === "B" || unit === "J" ? amount(value, unit) : `${figure(value)} ${unit}`.trim();
}

// Plotly reads tags and entities in every label, so every name passes through `literal` or `label`.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
function label(text, longest = 24) {
  const letters = [...text];
  if (letters.length <= longest) return literal(text);
  return literal(`${letters.slice(0, longest / 2).join("")}…${letters.slice(1 - longest / 2).join("")}`);
}
