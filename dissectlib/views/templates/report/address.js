// The address holds the view. Controls only change the address, and everything is drawn from it.
const CONTROLS = ["layer", "cut", "rule", "search", "concept", "category", "show", "sort"];
const isNamed = data.layers.some((each) => "phrase" in each.columns);
const DEFAULTS = {
  layer: data.layers.at(-1).name, cut: String(data.cut), rule: "per_category", search: "", concept: "", category: "",
  show: "all", sort: isNamed ? "name" : "iou", unit: "", picture: "0",
};
let typedInto = null;

function isAllowed(key, value) {
  if (key === "cut") return value.trim() !== "" && Number(value) >= 0 && Number(value) <= 1;
  return !$(key)?.options || [...$(key).options].some((option) => option.value === value);
}

// The view that the address asks for, and the parts of the address that this report has no answer to.
function readAddress() {
  const given = new Map(new URLSearchParams(location.hash.slice(1))), asked = { ...DEFAULTS }, ignored = [];
  const concept = data.concepts.find(({ name }) => name === given.get("concept"))
    ?? data.concepts.find(({ shown }) => shown.toLowerCase() === given.get("concept")?.toLowerCase());
  if (concept) given.set("concept", concept.name);
  for (const [key, value] of given) {
    if (Object.hasOwn(DEFAULTS, key) && isAllowed(key, value)) asked[key] = value;
    else ignored.push(`${key} “${value}”`);
  }
  // A unit's number means something only in its own layer.
  if (given.has("layer") && given.get("layer") !== asked.layer) asked.unit = "";
  const { units, place } = data.layers.find(({ name }) => name === asked.layer);
  if (asked.unit && !Object.hasOwn(data.pictures.units[place], asked.unit)) {
    ignored.push(`${units.some(({ unit }) => String(unit) === asked.unit) ? "pictures of " : ""}unit “${asked.unit}”`);
    asked.unit = "";
  }
  return [asked, ignored];
}

// Typing into one field makes one step of the history, not one for each letter.
function go(changes, field = null) {
  const address = new URLSearchParams(Object.entries({ ...view, ...changes }).filter(([key, value]) => value !== DEFAULTS[key]));
  // In full, since JupyterLab's viewer would resolve a bare # against another address.
  history[field && field === typedInto ? "replaceState" : "pushState"]("ours", "", `${location.href.split("#")[0]}#${address}`);
  typedInto = field;
  draw();
}
