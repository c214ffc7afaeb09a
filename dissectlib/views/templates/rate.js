"use strict";
const $ = (id) => document.getElementById(id);
const { id, task, items } = JSON.parse($("data").textContent);
let rater, answers, place, shownAt, kept = true;
const shelf = (name) => `answers of ${name?.toLowerCase()}`;

function recall(storage, key) {
  try { return JSON.parse(window[storage].getItem(`${id} ${key}`)); } catch { return null; }
}

function remember(storage, key, value) {
  try { window[storage].setItem(`${id} ${key}`, JSON.stringify(value)); } catch { kept = false; }
}

function begin(name) {
  remember("sessionStorage", "rater", rater = name);
  answers = recall("localStorage", shelf(rater)) ?? [];
  $("welcome").hidden = Boolean(rater);
  $("work").hidden = !rater;
  $("who").textContent = rater ? `as ${rater}` : "";
  $("rater").value = "";
  askAgain("");
  if (rater) show(answers.length); else $("rater").focus();
}

function askAgain(text) {
  $("taken").textContent = text;
  $("start").textContent = text ? "They are mine: go on" : "Start";
}

// Another tab may have gone further. Its work is taken over before this one writes or saves anything.
function takeNewer() {
  const stored = rater && kept && recall("localStorage", shelf(rater));
  if (!stored || JSON.stringify(stored) === JSON.stringify(answers)) return false;
  answers = stored;
  show(answers.length);
  $("notice").hidden = false;
  return true;
}

function show(next) {
  place = Math.max(0, Math.min(next, answers.length));
  const item = items[place], given = answers[place]?.answer;
  $("item").hidden = !item;
  $("done").hidden = Boolean(item);
  $("notice").hidden = true;
  $("back").disabled = place === 0;
  $("forward").disabled = place === answers.length;
  showProgress();
  shownAt = Date.now();
  if (!item) return $("save").focus();
  $("pictures").replaceChildren(...item.pictures.map((picture) => Object.assign(new Image(), { src: `data:image/jpeg;base64,${picture}`, alt: "" })));
  $("question").textContent = item.question;
  if (task === "verify") for (const answer of ["yes", "no"]) $(answer).ariaPressed = given === answer;
  else Object.assign($("phrase"), { value: given ?? "" }).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showProgress() {
  Object.assign($("progress"), { value: answers.length, max: items.length });
  $("status").textContent = `${answers.length} of ${items.length} answered`
    + (kept ? "" : ". This browser keeps nothing: save before you close the page.");
}

// A correction keeps the seconds of the first answer, by which the scoring tells one person's files from a namesake's.
function record(text) {
  if (takeNewer()) return false;
  answers[place] = { answer: text, seconds: answers[place]?.seconds ?? ((Date.now() - shownAt) / 1000).toFixed(1) };
  remember("localStorage", shelf(rater), answers);
  showProgress();
  return true;
}

const answer = (text) => record(text) && show(place + 1);
const typed = () => task === "describe" && items[place] ? $("phrase").value.trim() : "";
const keepTyped = () => typed() ? record(typed()) : !takeNewer();
const move = (step) => keepTyped() && show(place + step);

// The apostrophe keeps a spreadsheet from running a rater's text as a formula.
const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

$("save").onclick = () => {
  keepTyped();
  const rows = answers.map(({ answer, seconds }, i) => [items[i].item, rater, answer, seconds].map(cell).join(","));
  const file = new Blob([`\ufeffitem,rater,answer,seconds\n${rows.join("\n")}\n`], { type: "text/csv" });
  // The name goes into reports of faulty rows, so it must not be the rater's.
  const download = `answers-${id}-${Date.now().toString(36)}.csv`;
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download }).click();
};
$("welcome").onsubmit = (event) => {
  event.preventDefault();
  const name = $("rater").value.trim(), earlier = recall("localStorage", shelf(name))?.length;
  if (!earlier || $("taken").textContent) return begin(name);
  askAgain(`This browser holds answers under that name already (${earlier} of ${items.length}). If they are not yours, choose another name.`);
};
$("rater").oninput = () => askAgain("");
$("leave").onclick = () => { keepTyped(); begin(null); };
$("back").onclick = () => move(-1);
$("forward").onclick = () => move(1);
if (task === "verify") for (const text of ["yes", "no"]) $(text).onclick = () => answer(text);
else {
  $("describe").onsubmit = (event) => { event.preventDefault(); answer(typed()); };
  onpagehide = () => { answers[place] && keepTyped(); };  // a correction counts once it is left, and not letter by letter
}

// The later click of a pair would land on a screen that nobody has seen. Phones do not count taps, so those go by time.
addEventListener("click", (event) => {
  const isRepeat = event.detail > 1 || (event.detail && event.pointerType !== "mouse" && Date.now() - shownAt < 400);
  if (!isRepeat || !event.target.closest("button:not(#back, #forward)")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (!rater || event.repeat || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  const verdict = { y: "yes", n: "no" }[event.key.toLowerCase()], step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (step) { event.preventDefault(); move(step); }
  else if (verdict && task === "verify" && items[place]) answer(verdict);
};
onstorage = () => { takeNewer(); };

// Only a reload goes straight on. Whoever opens the page anew may be someone else.
begin(performance.getEntriesByType("navigation")[0]?.type === "reload" ? recall("sessionStorage", "rater") : null);
