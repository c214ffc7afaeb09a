// The units' cards, and the close-up of one of them. A match is a unit, and the concept for which it is listed.
const PAGE = 24; // cards are drawn as the reader reaches them, so that any number of units opens at once
let listed = [];
const byLabel = (unit) => ({ unit, concept: unit.label, iou: unit.iou });
const shownName = (place) => data.concepts[place]?.shown ?? "no label";

function verdictOn({ unit, concept, iou }) {
  if (concept !== unit.label) return "not its label";
  return iou <= cut() ? "below the cut" : isReliable(unit) ? "reliable" : "uncertain";
}

function factsOn({ unit, concept, iou }) {
  const three = (value) => value.toFixed(3);
  if (unit.label === null) return unit.state === "fires" ? "Its mask meets no concept." : `It is ${unit.state}: nothing passes its threshold.`;
  if (concept !== unit.label) {
    return `IoU ${three(iou)}, its best in this category · its label is ${shownName(unit.label)}, with IoU ${three(unit.iou)}`;
  }
  return [
    `IoU ${three(iou)} (${three(unit.iou_low)} to ${three(unit.iou_high)})`,
    `meets it in ${unit.met_images} of its ${unit.concept_images} images`,
    `stability ${(100 * unit.stability).toFixed(1)}%`, `evidence ${unit.evidence.toFixed(0)}`, `q ${three(unit.q_value)}`,
    unit.runner_up !== null && `runner-up ${shownName(unit.runner_up)} ${three(unit.runner_up_iou)}`,
  ].filter(Boolean).join(" · ");
}

function strip(unit, propertiesOf) {
  if (!unitMasks(unit)) return make("p", { className: "soft" }, "Its pictures are left out of this file.");
  return make("div", { className: "strip" }, ...unit.images.map((image, place) => make("button", {
    ariaLabel: `Enlarge picture ${place + 1} of unit ${unit.unit}`, ...propertiesOf(place),
  }, tile(image, unitMasks(unit)[place], ""))));
}

function card(match) {
  const { unit, concept } = match, verdict = verdictOn(match), category = data.concepts[concept]?.category;
  const named = "phrase" in unit && make("h3", { className: "name" }, nameOf(unit) || "unnamed", make("span", { className: "soft" },
    `r ${unit.held_out.toFixed(2)}, chance ${unit.name_chance.toFixed(2)}` + (unit.explained ? ` · or ${unit.runners_up.slice(0, 2).join(", ")}` : "")));
  return tint(make("article", { className: "panel card" }, named || "",
    make(named ? "h4" : "h3", {}, shownName(concept),
      make("span", { className: "soft" }, [`unit ${unit.unit}`, category].filter(Boolean).join(" · ")),
      make("span", { className: `verdict ${verdict === "reliable" ? verdict : ""}` }, verdict)),
    // One stop of the Tab key for each card: the close-up leads to the other pictures.
    strip(unit, (place) => ({ tabIndex: place ? -1 : 0, onclick: () => go({ unit: String(unit.unit), picture: String(place) }) })),
    make("p", { className: "soft" }, factsOn(match))), category);
}

function listUnits() {
  const search = view.search.trim().toLowerCase().replace(/^(unit|filter|channel)?\s*#?(?=\d+$)/, ""), limit = cut();
  const singulars = [/s$/, /es$/].map((ending) => search.replace(ending, "")).concat(search.replace(/ies$/, "y"));
  const fits = (text) => text.includes(search) || text.split(" ").concat(text).some((word) => word && singulars.includes(word));
  const allowed = data.concepts.map(({ name, category }) => [name, ""].includes(view.concept) && [category, ""].includes(view.category));
  const spelt = data.concepts.map(({ name, shown }) => fits(shown.toLowerCase()) || name.toLowerCase() === search);
  // By the paper's rule, a unit also detects its best concept in each other category.
  const others = new Map();
  for (const [unit, concept, iou] of detectors(layer())) {
    if (allowed[concept] && spelt[concept] && !others.has(unit)) others.set(unit, { concept, iou });
  }
  listed = [];
  for (const unit of layer().units) {
    const isFound = !search || spelt[unit.label] || String(unit.unit) === search || fits(nameOf(unit).toLowerCase());
    if (isFound && (allowed[unit.label] ?? !(view.concept || view.category))) listed.push(byLabel(unit));
    else if (others.has(unit.unit)) listed.push({ unit, ...others.get(unit.unit) });
  }
  const alphabet = [];
  data.concepts.map((_, place) => place).sort((a, b) => shownName(a).localeCompare(shownName(b))).forEach((place, rank) => alphabet[place] = rank);
  const key = {
    iou: ({ iou }) => -iou,
    unit: ({ unit }) => unit.unit,
    name: ({ unit }) => -2 * Boolean(unit.explained) - (unit.held_out ?? 0),
    label: ({ concept }) => alphabet[concept] ?? alphabet.length,
    stability: ({ unit }) => -unit.stability,
  }[view.sort];
  const isShown = { all: () => true, detectors: ({ iou }) => iou > limit, reliable: (match) => verdictOn(match) === "reliable" }[view.show];
  const matching = listed;
  listed = listed.filter(isShown).sort((a, b) => key(a) - key(b) || b.iou - a.iou);
  $("found").textContent = `${listed.length} of ${layer().units.length} units`;
  $("why").textContent = listed.length ? whyOtherLabels() : whyNone(matching);
  $("why").hidden = !$("why").textContent;
  $("cards").replaceChildren();
  showMore();
}

function whyOtherLabels() {
  const others = listed.filter(({ unit, concept }) => concept !== unit.label).length;
  return others ? `Listed for their label, as in units.csv: ${listed.length - others}. Listed although their label is another: ${others}. `
    + "By the paper's rule, a unit also detects its best concept in each other category." : "";
}

function whyNone(matching) {
  const passing = matching.filter(({ iou }) => iou > cut());
  if (!matching.length) return "No unit of this layer fits the search and the filters. Clear them, or try another layer.";
  if (!passing.length) return `None of these units has an IoU above the cut of ${cut()}. Lower it, or show all units.`;
  const beating = passing.filter(({ unit, concept }) => concept === unit.label && unit.q_value < unit.rule.q).length;
  return `No label is reliable here. Detectors: ${passing.length}, of which ${beating} beat chance, but none holds when the images are drawn again. `
    + "More images of each concept would help. To see the uncertain labels, show the detectors.";
}

function showMore() {
  const shown = $("cards").children.length;
  $("cards").append(...listed.slice(shown, shown + PAGE).map(card));
  $("more").hidden = shown + PAGE >= listed.length;
}

function drawCloseUp() {
  const unit = layer().units.find((each) => String(each.unit) === view.unit);
  if (!unit || !unitMasks(unit)) return $("close-up").close();
  const match = listed.find((each) => each.unit === unit) ?? byLabel(unit), name = shownName(match.concept);
  const place = /^\d$/.test(view.picture) && view.picture in unit.images ? Number(view.picture) : 0, image = unit.images[place];
  const { name: file, masks } = data.pictures.images[image], conceptMask = masks[match.concept] ?? "";
  const captions = [`Where unit ${unit.unit} fires, on ${file}`, conceptMask ? `The mask of ${name}` : `This image has no mask of ${name}`];
  const [ours, theirs] = captions.map((text) => make("figcaption", {}, text));
  $("close-up-title").textContent = `${view.layer} unit ${unit.unit}: ${name} (${verdictOn(match)})`;
  $("pair").replaceChildren(make("figure", {}, tile(image, unitMasks(unit)[place], "The unit's mask"), ours),
    match.concept === null ? "" : make("figure", {}, tile(image, conceptMask, "The concept's mask"), theirs));
  $("choices").replaceChildren(strip(unit, (each) => ({
    id: `choice-${each}`, ariaPressed: each === place, onclick: () => go({ picture: String(each) }, "picture"),
  })));
  $("facts").textContent = factsOn(match);
  if (!$("close-up").open) $("close-up").showModal();
}
