// Keeping, dropping and correcting. The page shows a decision only once the server has saved it.

import { post } from "./api.js";
import { CLOSED, NO_SEARCH, addressOf, go } from "./place.js";

const TOAST_MILLISECONDS = 4000;
const editor = document.getElementById("editor");
const field = document.getElementById("captions");
const undoable = [];
let shown = []; // each entry on the page, with the element that shows it and the function that draws it
let saving = Promise.resolve(); // changes are sent in the order in which they were made
let undoing = Promise.resolve();
let edited = null;
let toastTimer;
export const store = { readOnly: false };

export function toast(text, isError = false) {
  const note = document.getElementById("toast");
  Object.assign(note, { textContent: text, className: isError ? "bad" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (note.hidden = true), isError ? 3 * TOAST_MILLISECONDS : TOAST_MILLISECONDS);
}

export function nameOf({ id, shot }) {
  return shot ? `${id}, ${clockTime(shot[0])} to ${clockTime(shot[1])}` : id;
}

// Calls `draw` now, and whenever a decision has changed the entry, for as long as `node` is on the page.
export function follow(entry, node, draw) {
  shown.push({ entry, node, draw });
  draw();
}

export function forgetHidden() {
  shown = shown.filter(({ node }) => node.isConnected);
}

// One decision may change others, as a clip's does its shots'. So may another tab.
export function refreshDecisions() {
  saving = saving.then(lookUp).catch(() => {});
  return saving;
}

async function lookUp() {
  forgetHidden();
  const asked = [...shown];
  const answers = await post("decisions/lookup", { subjects: asked.map(({ entry }) => ({ id: entry.id, shot: entry.shot })) });
  asked.forEach((each, index) => {
    const answer = JSON.stringify(answers[index]);
    if (answer === each.answer) return;
    each.answer = answer;
    Object.assign(each.entry, answers[index]);
    each.draw();
  });
}

function save(entry, change) {
  const saved = saving.then(() => post("decisions", { id: entry.id, shot: entry.shot, ...change }));
  saving = saved.catch(() => {});
  return saved.then(answer => refreshDecisions().then(() => answer));
}

// `decision` is "keep", "drop" or null.
export async function decide(entry, decision, { isUndo = false } = {}) {
  const change = { entry, saved: save(entry, { decision }) };
  if (!isUndo) undoable.push(change);
  try {
    await change.saved;
  } catch (error) {
    if (undoable.includes(change)) undoable.splice(undoable.indexOf(change), 1);
    return toast(`Not saved. ${error.message}`, true);
  }
  if (decision === null && entry.decision) {
    const other = entry.shot ? "its whole clip" : "each of its shots";
    return toast(`It has no decision of its own now, but ${other} is ${entry.decision === "drop" ? "dropped" : "kept"}.`);
  }
  toast(`${{ keep: "Kept", drop: "Dropped", null: "Undecided" }[decision]}: ${nameOf(entry)}`);
}

// What a shot only had from its clip is not written back as its own. Undoings wait for each other, to keep their order.
export function undo() {
  const last = undoable.pop();
  if (!last) return toast("There is nothing to undo.");
  undoing = undoing.then(() => last.saved).then(({ previous }) => decide(last.entry, previous, { isUndo: true }), () => {});
}

// A caption that a model has written is offered as a start.
export function editCaptions(entry, suggestion = entry.columns?.caption) {
  if (store.readOnly) return toast("This store is read-only.", true);
  edited = { entry, before: entry.captions };
  field.value = entry.captions.length || entry.corrected ? entry.captions.join("\n") : (suggestion ?? "");
  document.getElementById("editor-subject").textContent = nameOf(entry);
  document.getElementById("editor-error").textContent = "";
  document.getElementById("restore-captions").hidden = !entry.corrected;
  editor.showModal();
}

async function saveCaptions(captions) {
  const { entry, before } = edited;
  try {
    await save(entry, { captions, captions_before: before });
    editor.close();
    toast(`Captions saved: ${nameOf(entry)}`);
  } catch (error) {
    let advice = "";
    if (error.status === 409) {
      await refreshDecisions();
      edited.before = entry.captions;
      advice = ` They now read "${entry.captions.join(" / ")}". Save again to replace them.`;
    }
    document.getElementById("editor-error").textContent = `Not saved. ${error.message}${advice}`;
  }
}

export function showSimilar({ id, start, end }) {
  go(addressOf({ ...NO_SEARCH, ...CLOSED, view: null, page: null, like: id, start, end }));
}

// The buttons under a card or the player. Pressing Keep or Drop again takes it back.
export function judgingButtons(entry, { spelledOut = false, suggestion } = {}) {
  const noun = entry.shot ? "shot" : "clip";
  const button = (className, text, title, onclick) => {
    const disabled = store.readOnly && className !== "similar";
    return element("button", { className: `button ${className}`, title, onclick, disabled }, text);
  };
  const toggle = (verdict, text, key) => {
    const label = spelledOut ? `${text} ${noun}` : text;
    return button(verdict, label, `${text} this ${noun} (${key})`, () => decide(entry, entry.decision === verdict ? null : verdict));
  };
  const verdicts = { keep: toggle("keep", "Keep", "K"), drop: toggle("drop", "Drop", "D") };
  const row = element(
    "div",
    { className: "judging" },
    Object.values(verdicts),
    button("correct", "Caption", `Correct this ${noun}'s captions (C)`, () => editCaptions(entry, suggestion)),
    button("similar", "Similar", "More like this (M)", () => showSimilar(entry)),
  );
  follow(entry, row, () => {
    for (const [verdict, each] of Object.entries(verdicts)) each.ariaPressed = entry.decision === verdict;
  });
  return row;
}

document.getElementById("save-captions").onclick = () => saveCaptions(field.value.split("\n"));
document.getElementById("restore-captions").onclick = () => saveCaptions(null);
field.addEventListener("keydown", event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  saveCaptions(field.value.split("\n"));
});
