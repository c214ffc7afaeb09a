// The report's numbers, and what follows from them at the chosen cut.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const colors = new Map(data.colors);
for (const [place, layer] of data.layers.entries()) {
  const columns = Object.entries(layer.columns);
  layer.place = place;
  layer.units = layer.columns.unit.map((_, row) => {
    const unit = { rule: layer.reliable };
    for (const [name, values] of columns) unit[name] = values[row];
    return unit;
  });
}

let view = {}; // all that the reader has chosen, as text
const layer = () => data.layers.find((each) => each.name === view.layer);
const cut = () => Number(view.cut);
const nameOf = (unit) => unit.explained ? unit.phrase : "";

// Rows of unit, concept and IoU, the highest first.
function detectors(of) {
  const limit = cut();
  return of.rules[view.rule].filter((row) => row[2] > limit);
}

// As in dissection/statistics.py.
function isReliable(unit) {
  const { margin, stability, evidence, q } = unit.rule, isSteady = unit.iou_low > margin * cut() && unit.stability > stability;
  return unit.iou > cut() && isSteady && unit.evidence > evidence && unit.q_value < q;
}

// The mean count of the shuffles, and what is clearly above it, as in dissection/statistics.py.
function chance(of, kind) {
  if (!of.shuffles.length) return { text: "unknown" };
  const limit = cut(), counts = of.shuffles.map((shuffle) => shuffle[kind].filter((iou) => iou > limit).length);
  const mean = counts.reduce((a, b) => a + b) / counts.length;
  const variance = counts.reduce((sum, count) => sum + (count - mean) ** 2, 0) / (counts.length - 1);
  return { mean, text: mean.toFixed(mean < 10 ? 1 : 0), level: mean + 2.5 * Math.sqrt(Math.max(variance, mean, 0.25)) };
}

// Text only ever goes in as text: concept names are the user's.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function tint(element, category) {
  if (category) element.style.setProperty("--category", colors.get(category));
  return element;
}
