// The page of cards that the address asks for, and the card that is chosen.

import { get } from "./api.js";
import { card } from "./cards.js";
import { forgetHidden, refreshDecisions } from "./judging.js";
import { CLOSED, PAGE_SIZE, addressOf, go, isSearch, pageNumber, place, selection } from "./place.js";

const byId = id => document.getElementById(id);
const RETRY_MILLISECONDS = 1000;
let items = []; // each entry, with its card
let chosen = -1;
let loading = null;
let hasMore = false;
let shownPer = null;

// Until the new cards have come, `items` has those of the list before.
export function isLoading() {
  return document.querySelector("main").ariaBusy === "true";
}

export function chosenEntry() {
  return items[chosen]?.entry;
}

// A whole clip is opened without a moment, so that it is judged whole.
function placeOf({ id, start, end, shot, why }) {
  return shot || why ? { open: id, from: start, to: end } : { ...CLOSED, open: id };
}

export function isChosenOpen() {
  const now = place();
  return chosen >= 0 && Object.entries(placeOf(chosenEntry())).every(([key, value]) => now[key] === value?.toString());
}

function mark(index) {
  chosen = index;
  items.forEach(({ node }, each) => node.classList.toggle("chosen", each === index));
  history.replaceState({ ...history.state, chosen }, "");
}

export function focusChosen() {
  items[chosen]?.node.firstChild.focus({ preventScroll: true });
  items[chosen]?.node.scrollIntoView({ block: "nearest" });
}

function open(index) {
  mark(index);
  go(addressOf(placeOf(chosenEntry())), { replace: "open" in place() });
  mark(index);
}

// Cards that have been judged leave a list that is filtered by decision, and the next ones move up onto this page.
// Turning the page would skip those. Returns whether there are any.
async function refillPage() {
  const main = document.querySelector("main");
  const before = loading;
  main.ariaBusy = true;
  await refreshDecisions();
  if (loading !== before) return true; // another list has been asked for meanwhile
  main.ariaBusy = false;
  const staying = items.filter(({ entry }) => (entry.decision ?? "none") === place().decision).length;
  if (staying === items.length) return false;
  history.replaceState({ chosen: staying, follows: true }, "");
  showList(shownPer);
  return true;
}

export async function turnPage(step, state = {}) {
  if (isLoading() || (step > 0 ? !hasMore : pageNumber() === 1)) return;
  const mayHaveShrunk = step > 0 && place().decision && place().view !== "duplicates";
  if (mayHaveShrunk && (await refillPage())) return;
  go(addressOf({ page: pageNumber() + step === 1 ? null : pageNumber() + step }));
  history.replaceState(state, "");
}

// An open clip follows the choice. Past the last card comes the next page.
export function step(count) {
  const index = chosen < 0 ? 0 : chosen + count;
  if (!items[index]) {
    if (Math.abs(count) === 1) turnPage(count, { chosen: count > 0 ? 0 : PAGE_SIZE - 1, follows: true });
    return;
  }
  if ("open" in place()) open(index);
  else mark(index);
  focusChosen();
}

export function cardsInRow() {
  const top = items[Math.max(chosen, 0)]?.node.offsetTop;
  return items.filter(({ node }) => node.offsetTop === top).length;
}

function grid(entries, noteOf = () => null) {
  const cards = entries.map((entry, number) => {
    const index = items.length;
    const node = card(entry, { onOpen: () => open(index), column: place().sort, note: noteOf(number) });
    node.addEventListener("focusin", () => mark(index));
    items.push({ entry, node });
    return node;
  });
  return element("div", { className: "grid" }, cards);
}

function group(entries) {
  const splits = [...new Set(entries.map(entry => entry.split).filter(Boolean))];
  const leak = splits.length > 1 && element("span", { className: "bad" }, `, in the splits ${splits.join(" and ")}`);
  const cards = grid(entries, number => (number === 0 ? "Best copy" : null));
  return element("section", { className: "group" }, element("h2", {}, `${entries.length} copies`, leak), cards);
}

function say(text, isError = false) {
  Object.assign(byId("message"), { textContent: text, hidden: !text, className: isError ? "bad" : "soft" });
}

async function duplicates(wanted, signal) {
  for (;;) {
    const answer = await get("duplicates", wanted, signal);
    if (answer.groups) return answer;
    byId("results").replaceChildren();
    say("Comparing the videos. In a large store this takes a while, and it goes on if you look at something else.");
    await new Promise(resolve => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

function drawPages(total) {
  const page = pageNumber();
  byId("pages").hidden = page === 1 && !hasMore;
  byId("page").value = page;
  byId("page-count").textContent = total ? `of ${Math.ceil(total / PAGE_SIZE).toLocaleString("en")}` : "";
  for (const [id, exists, number] of [["previous", page > 1, page - 1], ["next", hasMore, page + 1]]) {
    if (exists) byId(id).href = addressOf({ ...CLOSED, page: number === 1 ? null : number });
    else byId(id).removeAttribute("href");
  }
}

function draw(answer, per) {
  items = [];
  hasMore = answer.has_more;
  byId("results").replaceChildren(...(answer.groups ? answer.groups.map(group) : [grid(answer.items)]));
  forgetHidden();
  const first = (pageNumber() - 1) * PAGE_SIZE + 1;
  const ofSearch = items.length ? `Hits ${first} to ${first + items.length - 1}` : "";
  byId("count").textContent = answer.total === null ? ofSearch : counted(answer.total, answer.groups ? "group" : per);
  const nothing = answer.groups ? `No ${per} is a copy of another.` : "Nothing matches.";
  say(items.length ? "" : pageNumber() > 1 ? "There is nothing on this page." : nothing);
  drawPages(answer.total);
}

// Returns whether it was drawn.
export async function showList(per) {
  shownPer = per;
  loading?.abort();
  const { signal } = (loading = new AbortController());
  const main = document.querySelector("main");
  main.ariaBusy = true;
  byId("count").textContent = isSearch() ? "Searching…" : "Loading…";
  try {
    const load = place().view === "duplicates" ? duplicates : (wanted, stop) => get("items", wanted, stop);
    draw(await load(selection(per), signal), per);
  } catch (error) {
    if (error.name === "AbortError") return false;
    draw({ items: [], total: null, has_more: false }, per);
    say(error.message, true);
    main.ariaBusy = false;
    return false;
  }
  main.ariaBusy = false;
  const { chosen: remembered = -1, scroll = 0, follows } = history.state ?? {};
  mark(Math.min(remembered, items.length - 1));
  scrollTo(0, scroll);
  if (follows) {
    history.replaceState({ chosen }, "");
    step(0);
  }
  return true;
}
