"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const thumbnails = $("thumbnails").textContent.split(" ");
const colors = new Map(data.colors);
const PAGE = 24; // cards are drawn as the reader reaches them, so that any number of units opens at once
let listed = [];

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

const layer = () => data.layers[$("layer").selectedIndex];
const nameOf = (unit) => unit.explained ? unit.phrase : "";
const cut = () => Number($("cut").value);
const detectors = (of) => of.rules[$("rule").value].filter(([, , , iou]) => iou > cut());

function conceptsOf(of, wanted) {
  const counts = new Map();
  for (const [, category, label] of detectors(of)) if (category === wanted) counts.set(label, (counts.get(label) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

// The mean count of the shuffles, and what is clearly above it, as in dissection/chance.py.
function chance(of, kind) {
  if (!of.shuffles) return { text: "unknown" };
  const counts = of.shuffles.map((shuffle) => shuffle[kind].filter((iou) => iou > cut()).length);
  const mean = counts.reduce((a, b) => a + b) / counts.length;
  const variance = counts.reduce((sum, count) => sum + (count - mean) ** 2, 0) / (counts.length - 1);
  return { mean, text: mean.toFixed(mean < 10 ? 1 : 0), level: mean + 2.5 * Math.sqrt(Math.max(variance, mean, 0.25)) };
}

function remarksOn(of, found, { mean, text, level }) {
  const saturated = of.units.filter((unit) => unit.state === "saturated").length;
  const cure = "More images of each concept, or a higher cut, would help.";
  return [
    !of.shuffles && "This result was saved without shuffles. Dissect it again to get its chance level.",
    found && found <= level && `Its ${found} unique detectors are not clearly above chance, which gives ${text}. ${cure}`,
    found > level && mean >= found / 5 && `Its ${found} unique detectors are above chance, but luck alone gives ${text}. ${cure}`,
    saturated && `Saturated units: ${saturated}. Their threshold is their maximum, so their masks are empty. Raise the quantile.`,
  ].filter(Boolean).map((remark) => make("p", {}, make("b", {}, `${of.name}: `), remark));
}

function drawSummary() {
  $("remarks").replaceChildren();
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, String(cell))));
  $("heads").replaceChildren(row("th", ["layer", "units", "detector units", "reliable", "unique detectors", "unique by chance", "units by chance", ...colors.keys()]));
  $("summary").replaceChildren(...data.layers.map((each, place) => {
    const unique = [...colors.keys()].map((category) => conceptsOf(each, category).length);
    const units = new Set(detectors(each).map(([unit]) => unit));
    const reliable = each.units.filter((unit) => unit.reliable && units.has(unit.unit)).length;
    const total = unique.reduce((a, b) => a + b, 0), luck = chance(each, $("rule").value);
    const line = row("td", [each.name, each.units.length, units.size, reliable, total, luck.text, chance(each, "units").text, ...unique]);
    $("remarks").append(...remarksOn(each, total, luck));
    if (each === layer()) line.setAttribute("aria-current", "true");
    line.onclick = () => { $("layer").selectedIndex = place; drawAll(); };
    return line;
  }));
  $("remarks").hidden = !$("remarks").children.length;
  const lines = [...colors.keys()].map((category) => {
    const buttons = conceptsOf(layer(), category).map(([label, count]) => tint(make("button", {
      onclick() { $("search").value = label; $("category").value = category; listUnits(); $("search").scrollIntoView(); },
    }, label, make("span", { className: "soft" }, ` ${count}`)), category));
    return buttons.length && make("div", {}, make("b", {}, category), ...buttons);
  }).filter(Boolean);
  $("concepts").replaceChildren(...(lines.length ? lines : ["No unit of this layer passes the cut."]));
}

function heatVeil(digits) {
  const veil = new ImageData(14, 14);
  [...digits].forEach((digit, i) => veil.data.set([10, 10, 14, 204 * (1 - digit / 9)], 4 * i));
  return veil;
}

function maskVeil(runs) {
  const [height, width] = layer().shape;
  const on = new Uint8Array(width * height);
  let start = 0;
  runs.split(" ").forEach((length, place) => on.fill(place % 2, start, start += Number(length)));
  const veil = new ImageData(width, height);
  on.forEach((lit, i) => {
    const x = i % width;
    const edge = (x > 0 && on[i - 1]) || (x < width - 1 && on[i + 1]) || on[i - width] || on[i + width];
    if (!lit) veil.data.set(edge ? [255, 226, 61, 255] : [10, 10, 14, 165], 4 * i);
  });
  return veil;
}

function tile(image, mask) {
  const veil = mask[0] === "~" ? heatVeil(mask.slice(1)) : maskVeil(mask), { width, height } = veil;
  const canvas = make("canvas", { width, height, title: data.names[image] });
  const photograph = make("img", { src: `data:image/jpeg;base64,${thumbnails[image]}` });
  photograph.onload = () => {
    const overlay = make("canvas", { width, height });
    overlay.getContext("2d").putImageData(veil, 0, 0);
    Object.assign(canvas, { width: photograph.width, height: photograph.height });
    for (const part of [photograph, overlay]) canvas.getContext("2d").drawImage(part, 0, 0, canvas.width, canvas.height);
  };
  return canvas;
}

function card(unit) {
  const verdict = unit.iou <= cut() ? "below the cut" : unit.reliable ? "reliable" : "uncertain";
  const three = (value) => value.toFixed(3);
  const facts = unit.label === null ? [unit.state === "fires" ? "Its mask meets no concept." : `It is ${unit.state}: nothing passes its threshold.`] : [
    `IoU ${three(unit.iou)} (${three(unit.iou_low)} to ${three(unit.iou_high)})`,
    `meets it in ${unit.met_images} of its ${unit.concept_images} images`,
    `stability ${Math.round(100 * unit.stability)}%`, `q ${three(unit.q_value)}`,
    unit.runner_up && `runner-up ${unit.runner_up} ${three(unit.runner_up_iou)}`,
  ];
  const named = "phrase" in unit && make("h3", { className: "name" }, nameOf(unit) || "unnamed", make("span", { className: "soft" },
    `r ${unit.held_out.toFixed(2)}, chance ${unit.name_chance.toFixed(2)}` + (unit.explained ? ` · or ${unit.runners_up.slice(0, 2).join(", ")}` : "")));
  return tint(make("article", { className: "panel card" }, named || "",
    make(named ? "h4" : "h3", {}, unit.label ?? "no label",
      make("span", { className: "soft" }, [`unit ${unit.unit}`, unit.category].filter(Boolean).join(" · ")),
      make("span", { className: `verdict ${verdict}` }, verdict)),
    make("div", {}, ...unit.images.map((image, place) => tile(image, unit.masks[place]))),
    make("p", { className: "soft" }, facts.filter(Boolean).join(" · "))), unit.category);
}

function listUnits() {
  const search = $("search").value.trim().toLowerCase(), category = $("category").value, show = $("show").value;
  const fits = (inCategory, label) => (!category || inCategory === category) && (label ?? "").toLowerCase().includes(search);
  // By the paper's rule, a unit also detects its best concept in each other category.
  const also = new Set(detectors(layer()).filter(([, inCategory, label]) => fits(inCategory, label)).map(([unit]) => unit));
  const orders = {
    iou: (a, b) => b.iou - a.iou,
    unit: (a, b) => a.unit - b.unit,
    name: (a, b) => Boolean(b.explained) - Boolean(a.explained) || (b.held_out ?? 0) - (a.held_out ?? 0),
    label: (a, b) => (a.label === null) - (b.label === null) || (a.label ?? "").localeCompare(b.label ?? "") || b.iou - a.iou,
    stability: (a, b) => b.stability - a.stability || b.iou - a.iou,
  };
  listed = layer().units
    .filter((unit) => fits(unit.category, `${unit.label ?? ""}\n${nameOf(unit)}`) || also.has(unit.unit) || String(unit.unit) === search)
    .filter((unit) => show === "all" || (unit.iou > cut() && (show === "detectors" || unit.reliable)))
    .sort(orders[$("sort").value]);
  $("found").textContent = `${listed.length} of ${layer().units.length} units`;
  $("cards").replaceChildren();
  showMore();
}

function showMore() {
  const shown = $("cards").children.length;
  $("cards").append(...listed.slice(shown, shown + PAGE).map(card));
  $("more").hidden = shown + PAGE >= listed.length;
}

function drawAll() { drawSummary(); listUnits(); }

$("layer").append(...data.layers.map((each) => new Option(each.name)));
$("layer").selectedIndex = data.layers.length - 1;
$("category").append(...[...colors.keys()].map((name) => new Option(name, name)));
$("cut").value = data.cut;
if (data.layers.some((each) => "phrase" in each.units[0])) {
  $("sort").prepend(new Option("fit of the name", "name", true, true));
  $("naming").hidden = false;
}
for (const id of ["layer", "cut", "rule"]) $(id).oninput = drawAll;
for (const id of ["search", "category", "show", "sort"]) $(id).oninput = listUnits;
$("more").onclick = showMore;
new IntersectionObserver(([entry]) => entry.isIntersecting && showMore(), { rootMargin: "400px" }).observe($("more"));
drawAll();
