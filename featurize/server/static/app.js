// The page's controls and keys. Each changes the address, and `show` draws what the address says.

import { get, mediaAddress, post, request } from "./api.js";
import { thumbnail } from "./cards.js";
import { decide, editCaptions, refreshDecisions, showSimilar, store, toast, undo } from "./judging.js";
import { cardsInRow, chosenEntry, focusChosen, isChosenOpen, isLoading, showList, step, turnPage } from "./list.js";
import { CLOSED, NO_SEARCH, addressOf, go, isSearch, place, selection } from "./place.js";
import { closeViewer, showViewer, stepShot, togglePlaying, viewedEntry } from "./viewer.js";

const byId = id => document.getElementById(id);
const filters = byId("filters");
const POLL_MILLISECONDS = 2000;
const MAX_CLIPS_SHOWN_AS_SHOTS = 2000; // a larger store opens on its clips, which are listed at once
const ANEW = { ...CLOSED, page: null };
let status = null;
let shownContents = null; // of the store, when the list was drawn
let shownList = null;
let shownClip = null;

function per() {
  if (!status.has_shots) return "clip";
  return place().per ?? (status.clips <= MAX_CLIPS_SHOWN_AS_SHOTS ? "shot" : "clip");
}

function contents() {
  return JSON.stringify([status.clips, status.features]);
}

function fillSelect(name, first, values) {
  const options = values.map(value => element("option", { value }, value));
  filters[name].replaceChildren(element("option", { value: "" }, first), ...options);
}

function drawSubject({ like, start, end, picture }) {
  const subject = byId("subject");
  subject.hidden = !like && !picture;
  if (subject.hidden) return;
  const hide = ({ target }) => target.remove();
  const moment = { id: like, start: Number(start ?? 0), end: end ? Number(end) : null };
  const image = like ? thumbnail(moment, hide) : element("img", { src: mediaAddress("picture", { key: picture }), alt: "", onerror: hide });
  const name = like ? `${like}${end ? `, ${clockTime(moment.start)} to ${clockTime(moment.end)}` : ""}` : "your picture";
  subject.replaceChildren(image, `Like ${name}`);
}

function drawControls() {
  const now = place();
  const isDuplicates = now.view === "duplicates";
  const numbers = ["duration", "start", ...status.scores];
  const name = status.store.replace(/\/$/, "").split(/[/\\]/).at(-1);
  Object.assign(byId("home"), { textContent: name, title: status.store });
  document.title = [now.q, name].filter(Boolean).join(" - ");
  byId("query").value = now.q ?? "";
  fillSelect("sort", "the store's order", ["id", ...numbers, "split", ...(status.labels.length ? ["label"] : [])]);
  fillSelect("split", "any", status.splits);
  fillSelect("label", "any", status.labels);
  for (const field of filters.querySelectorAll("[name]")) field.value = now[field.name] ?? "";
  filters.elements.where.title = `SQL, over the columns ${status.columns.join(", ")}`;
  filters.hidden = byId("saving").hidden = byId("toggle-filters").hidden = isDuplicates;
  byId("sort-field").hidden = byId("order-field").hidden = isSearch();
  byId("per-video-field").hidden = !isSearch();
  byId("split-field").hidden = !status.splits.length;
  byId("label-field").hidden = !status.labels.length;
  for (const field of filters.querySelectorAll(".range")) field.hidden = isSearch() || !numbers.includes(now.sort);
  byId("show-shots").hidden = !status.has_shots;
  byId("save").title = isSearch() ? "The hits up to the end of this page, but for those that are dropped" : "All that the filters leave, but for what is dropped";
  const views = [
    ["show-clips", { view: null, per: "clip" }, !isDuplicates && per() === "clip"],
    ["show-shots", { view: null, per: "shot" }, !isDuplicates && per() === "shot"],
    ["show-duplicates", { view: "duplicates", per: per() }, isDuplicates],
  ];
  for (const [id, changes, isShown] of views) {
    byId(id).href = addressOf({ ...ANEW, ...NO_SEARCH, ...changes });
    byId(id).ariaCurrent = isShown && !isSearch() ? "page" : null;
  }
  drawSubject(now);
}

// Only what has changed is loaded, unless `reload`.
async function show({ reload = false } = {}) {
  if (!status) return;
  const { open, from, to, ...rest } = place();
  const list = JSON.stringify(rest);
  const clip = JSON.stringify([open, from, to]);
  const wasOpen = !byId("viewer").hidden;
  const isNewList = reload || list !== shownList;
  if (reload || clip !== shownClip) {
    shownClip = clip;
    const playFrom = isChosenOpen() ? chosenEntry().why?.find(reason => reason.text !== null && reason.end - reason.start < 30) : null;
    showViewer({ onStep: step, reload, playFrom });
    if (wasOpen !== (open !== undefined) && !isNewList) focusChosen();
  }
  if (isNewList) {
    shownList = list;
    shownContents = contents();
    byId("changed").hidden = true;
    drawControls();
    if (!(await showList(per())) && shownList === list) shownList = null;
  }
}

function setNotice(id, text) {
  Object.assign(byId(id), { textContent: text ?? "", hidden: !text });
}

async function poll() {
  const before = status;
  const wasOffline = !byId("offline").hidden;
  try {
    status = await get("status");
  } catch (error) {
    return setNotice("offline", `${error.message} Until then, nothing can be saved.`);
  }
  setNotice("offline", null);
  setNotice("problem", status.problem && `This page may be out of date. ${status.problem}`);
  store.readOnly = status.read_only;
  byId("read-only").hidden = !status.read_only;
  if (!before || wasOffline) return show({ reload: true });
  if (status.decisions !== before.decisions) refreshDecisions();
  if (contents() === shownContents) return;
  // Cards must not move under the pointer, so the list is drawn again unasked only while it is empty.
  if (document.querySelector(".item")) byId("changed").hidden = false;
  else if (!document.activeElement.matches("input")) show({ reload: true });
}

async function keepPolling() {
  if (!document.hidden || !status) poll();
  setTimeout(keepPolling, POLL_MILLISECONDS);
}

async function searchByPicture(file) {
  try {
    const { key } = await post("pictures", file);
    go(addressOf({ ...ANEW, ...NO_SEARCH, view: null, picture: key }));
  } catch (error) {
    toast(error.message, true);
  }
}

async function saveManifest() {
  const format = byId("format").value;
  try {
    const response = await request("manifest", { ...selection(per()), format });
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: `selection.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    const lines = counted(Number(response.headers.get("X-Clips")), "line");
    const leftOut = Number(response.headers.get("X-Left-Out"));
    const advice = status.has_shots && per() === "clip" && !isSearch() ? " Save from Shots to have the rest of a clip with a dropped shot." : "";
    toast(`Saved selection.${format}, with ${lines}.${leftOut ? ` Left out ${leftOut.toLocaleString("en")} with dropped footage.${advice}` : ""}`);
  } catch (error) {
    toast(error.message, true);
  }
}

function applyFilters(event) {
  event.preventDefault();
  const values = Object.fromEntries(new FormData(filters));
  if (event.target === filters.sort) Object.assign(values, { min: null, max: null });
  go(addressOf({ ...ANEW, ...values }));
}

function withTarget(act) {
  const target = byId("viewer").hidden ? { entry: chosenEntry() } : viewedEntry();
  if (target?.entry) act(target.entry, target.suggestion);
  else if (byId("viewer").hidden) toast("Choose a card first, with the arrow keys.");
}

// Someone who has moved to another shot of the open clip goes on through its shots.
function decideAndGoOn(decision) {
  withTarget(entry => {
    decide(entry, decision);
    if (store.readOnly) return;
    if (byId("viewer").hidden || isChosenOpen()) step(1);
    else if (entry.shot) stepShot(1);
  });
}

const KEYS = {
  "/": () => byId("query").select(),
  "?": () => byId("keys").showModal(),
  arrowleft: () => step(-1),
  arrowright: () => step(1),
  arrowup: () => step(-cardsInRow()),
  arrowdown: () => step(cardsInRow()),
  k: () => decideAndGoOn("keep"),
  d: () => decideAndGoOn("drop"),
  u: () => withTarget(entry => decide(entry, null)),
  z: undo,
  c: () => withTarget(editCaptions),
  m: () => withTarget(showSimilar),
  n: () => turnPage(1),
  p: () => turnPage(-1),
  ",": () => stepShot(-1),
  ".": () => stepShot(1),
};

function onKey(event) {
  const { target } = event;
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (target.matches("input, select")) return key === "escape" ? target.blur() : undefined;
  if (target.matches("video") && (key === " " || key.startsWith("arrow"))) return;
  if (event.repeat && "kdz".includes(key)) return; // a key that is held down must not drop a whole page
  if (isLoading() && !["/", "?", "escape"].includes(key)) return; // it would act on a card of the list before
  const isOpen = !byId("viewer").hidden;
  const isOnButton = target.matches(".button, .said, summary");
  const whileOpen = { escape: closeViewer, " ": isOnButton ? undefined : togglePlaying };
  const action = KEYS[key] ?? (isOpen ? whileOpen[key] : undefined);
  if (!action) return;
  event.preventDefault();
  action();
}

function onPicture(event, files) {
  const file = [...files].find(each => each.type.startsWith("image/"));
  if (file || event.type === "drop") event.preventDefault();
  if (file) searchByPicture(file);
}

byId("search").onsubmit = event => {
  event.preventDefault();
  go(addressOf({ ...ANEW, ...NO_SEARCH, view: null, q: byId("query").value.trim() }));
  byId("query").blur();
};
byId("by-picture").onclick = () => byId("picture").click();
byId("picture").onchange = ({ target }) => target.files[0] && searchByPicture(target.files[0]).then(() => (target.value = ""));
byId("help").onclick = KEYS["?"];
byId("save").onclick = saveManifest;
byId("refresh").onclick = () => show({ reload: true });
byId("page").onchange = ({ target }) => go(addressOf({ ...CLOSED, page: target.value }));
byId("toggle-filters").onclick = ({ target }) => (target.ariaExpanded = document.querySelector("main").classList.toggle("with-filters"));
filters.onchange = filters.onsubmit = applyFilters;
document.addEventListener("click", event => {
  const link = event.target.closest('a[href^="/"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.id === "next" && place().decision) turnPage(1);
  else go(link.getAttribute("href"));
});
document.addEventListener("keydown", onKey);
document.addEventListener("paste", event => onPicture(event, event.clipboardData.files));
document.addEventListener("dragover", event => event.preventDefault());
document.addEventListener("drop", event => onPicture(event, event.dataTransfer.files));
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("placechange", () => show());
addEventListener("popstate", () => show());
addEventListener("beforeunload", () => history.replaceState({ ...history.state, scroll: scrollY }, ""));
history.scrollRestoration = "manual";
keepPolling();
