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

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(DEFAULTS).map(
    ([key, value]) => [key, given.has(key) && isAllowed(key, given.get(key)) ? given.get(key) : value]));
}

// Typing into one field makes one step of the history, not one for each letter.
function go(changes, field = null) {
  const address = new URLSearchParams(Object.entries({ ...view, ...changes }).filter(([key, value]) => value !== DEFAULTS[key]));
  history[field && field === typedInto ? "replaceState" : "pushState"](null, "", `#${address}`);
  typedInto = field;
  draw();
}
