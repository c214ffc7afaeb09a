// Drawing what the address asks for, and no more than has changed.
function draw() {
  const before = view, focused = document.activeElement?.id, [asked, ignored] = readAddress();
  view = asked;
  $("ignored").hidden = !ignored.length;
  $("ignored").textContent = `This report has no ${ignored.join(" and no ")}, which the address asks for. It shows ${view.layer} instead.`;
  const changed = (keys) => keys.some((key) => view[key] !== before[key]);
  for (const id of CONTROLS) if ($(id).value !== view[id]) $(id).value = view[id];
  $("slider").value = view.cut;
  if (changed(["layer", "cut", "rule", "concept"])) drawSummary();
  if (changed(CONTROLS)) listUnits();
  drawCloseUp();
  if (focused && document.activeElement === document.body) $(focused)?.focus({ preventScroll: true });
  // An address from outside opens on its cards. After Back, the browser itself returns to where the reader was.
  const isFiltered = ["search", "concept", "category", "show", "sort", "unit"].some((key) => view[key] !== DEFAULTS[key]);
  if (history.state === null && (ignored.length || isFiltered)) $(ignored.length ? "ignored" : "units").scrollIntoView();
}

$("layer").append(...data.layers.map(({ name }) => new Option(name, name)));
$("category").append(...[...colors.keys()].map((name) => new Option(name, name)));
$("concept").append(...[...colors.keys()].map((category) => make("optgroup", { label: category }, ...data.concepts
  .filter((each) => each.category === category).sort((a, b) => a.shown.localeCompare(b.shown)).map(({ shown, name }) => new Option(shown, name)))));
$("key").append(...[...colors.keys()].map((name) => tint(make("span", {}, name), name)));
if (isNamed) $("sort").prepend(new Option("fit of the name", "name"));
$("naming").hidden = !isNamed;

for (const id of CONTROLS) $(id).oninput = () => isAllowed(id, $(id).value) && go({ [id]: $(id).value }, $(id).options ? null : id);
for (const id of CONTROLS) $(id).onblur = () => { typedInto = null; $(id).value = view[id]; };
$("slider").oninput = () => go({ cut: $("slider").value }, "cut");
$("cut").onkeydown = (event) => {
  const step = { ArrowUp: 0.005, ArrowDown: -0.005 }[event.key];
  if (!step) return;
  event.preventDefault();
  go({ cut: String(Number(Math.min(1, Math.max(0, cut() + step)).toFixed(6))) }, "cut");
};
$("skip").onclick = toUnits;
$("close").onclick = () => $("close-up").close();
$("close-up").onclose = () => layer().units.some((each) => String(each.unit) === view.unit) && !$("close-up").open && go({ unit: "", picture: "0" });
$("more").onclick = showMore;
new IntersectionObserver(([entry]) => entry.isIntersecting && showMore(), { rootMargin: "400px" }).observe($("more"));
onpopstate = onpageshow = () => { typedInto = null; draw(); };
draw();
