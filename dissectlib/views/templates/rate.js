"use strict";
const $ = (id) => document.getElementById(id);
const { id, task, items } = JSON.parse($("data").textContent);
let rater, answers, place, shownAt, kept = true;

function recall(key) {
  try { return JSON.parse(localStorage.getItem(`${id} ${key}`)); } catch { return null; }
}

function remember(key, value) {
  try { localStorage.setItem(`${id} ${key}`, JSON.stringify(value)); } catch { kept = false; }
}

function begin(name) {
  remember("rater", rater = name);
  answers = recall(`answers of ${rater}`) ?? [];
  $("welcome").hidden = Boolean(rater);
  $("work").hidden = !rater;
  if (rater) show(answers.length);
}

function show(next) {
  place = Math.max(0, next);
  const item = items[place], given = answers[place]?.answer;
  $("item").hidden = !item;
  $("done").hidden = Boolean(item);
  Object.assign($("progress"), { value: answers.length, max: items.length });
  $("status").textContent = `${answers.length} of ${items.length} answered`
    + (kept ? "" : ". This browser keeps nothing: save before you close the page.");
  if (!item) return $("save").focus();
  $("picture").src = `data:image/jpeg;base64,${item.picture}`;
  $("question").textContent = item.question;
  if (task === "verify") for (const answer of ["yes", "no"]) $(answer).setAttribute("aria-pressed", given === answer);
  else Object.assign($("phrase"), { value: given ?? "" }).focus();
  shownAt = Date.now();
}

function answer(text) {
  answers[place] = { answer: text, seconds: ((Date.now() - shownAt) / 1000).toFixed(1) };
  remember(`answers of ${rater}`, answers);
  show(place + 1);
}

// The apostrophe keeps a spreadsheet from running a rater's text as a formula.
const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

$("save").onclick = () => {
  const rows = answers.map(({ answer, seconds }, i) => [items[i].item, rater, answer, seconds].map(cell).join(","));
  const file = new Blob([`\ufeffitem,rater,answer,seconds\n${rows.join("\n")}\n`], { type: "text/csv" });
  // The name goes into reports of faulty rows, so it must not be the rater's.
  const download = `answers-${id}-${Date.now().toString(36)}.csv`;
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download }).click();
};
$("welcome").onsubmit = (event) => { event.preventDefault(); begin($("rater").value.trim()); };
$("leave").onclick = () => begin(null);
$("back").onclick = () => show(place - 1);
if (task === "verify") for (const text of ["yes", "no"]) $(text).onclick = () => answer(text);
else $("describe").onsubmit = (event) => { event.preventDefault(); answer($("phrase").value.trim()); };
document.onkeydown = (event) => {
  if (!rater || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const verdict = { y: "yes", n: "no" }[event.key.toLowerCase()];
  if (event.key === "ArrowUp") { event.preventDefault(); show(place - 1); }
  else if (verdict && task === "verify" && items[place]) answer(verdict);
};
begin(recall("rater"));
