// The open clip: its player, its timeline, and the shot that is being judged.

import { get } from "./api.js";
import { follow, forgetHidden, judgingButtons } from "./judging.js";
import { CLOSED, addressOf, go, place } from "./place.js";
import { Player } from "./player.js";
import { Timeline } from "./timeline.js";

const panel = document.getElementById("viewer");
let open = null; // the clip, and the parts that show it
let loading = null;

export function closeViewer() {
  go(addressOf(CLOSED));
}

function showMoment({ start, end }) {
  go(addressOf({ from: start, to: end }), { replace: true });
}

// What the keys keep or drop while a clip is open, with a caption that a model has written for it.
export function viewedEntry() {
  return open?.judged && { entry: open.judged, suggestion: writtenCaption(open.judged) };
}

export function togglePlaying() {
  open?.player.toggle();
}

// Returns whether there was a shot to go to.
export function stepShot(step) {
  const shots = open?.clip.shots ?? [];
  const next = shots[shots.indexOf(open?.judged) + step];
  if (next) showMoment(next);
  return Boolean(next);
}

function writtenCaption({ start, end }) {
  const lines = open.clip.tracks.filter(track => track.role === "caption").flatMap(track => track.lines);
  const within = lines.filter(([from, to]) => (from + to) / 2 >= start && (from + to) / 2 <= (end ?? Infinity));
  return within.map(([, , text]) => text).join("\n");
}

function heading(title, onStep) {
  const button = (text, label, onclick, id = "") => element("button", { className: "button", ariaLabel: label, title: label, onclick, id }, text);
  const steps = [button("←", "The previous card", () => onStep(-1)), button("→", "The next card", () => onStep(1))];
  return element("div", { className: "head" }, element("h2", {}, title), element("span", {}, steps, button("Close", "Close", closeViewer, "close")));
}

function transcript(track, play) {
  const lines = track.lines.map(([start, end, text]) => {
    const time = element("span", { className: "soft" }, track.is_timed ? clockTime(start) : `row ${start}`);
    const onclick = () => track.is_timed && play(start);
    return { start, end, node: element("button", { className: "said", onclick }, time, element("span", { dir: "auto" }, text)) };
  });
  return { lines: track.is_timed ? lines : [], node: element("section", {}, element("h3", {}, track.name), lines.map(line => line.node)) };
}

function build(clip, onStep) {
  const play = second => player.play(second);
  const texts = clip.tracks.filter(track => !track.image).map(track => transcript(track, play));
  const timeline = new Timeline(clip, { onSeek: play, onShot: showMoment });
  const player = new Player(clip, second => {
    timeline.showSecond(second);
    for (const { start, end, node } of texts.flatMap(text => text.lines)) node.classList.toggle("now", start <= second && second < end);
  });
  const judging = element("section", { id: "judged" });
  const file = element("p", { className: "soft" }, [clip.video, clip.split].filter(Boolean).join(" · "));
  panel.replaceChildren(heading(clip.id, onStep), player.node, judging, timeline.node, ...texts.map(text => text.node), file);
  panel.scrollTop = 0;
  return { clip, player, timeline, judging };
}

// The shot in the middle of the moment, or all of the clip.
function judge(from, to) {
  const { clip, timeline, judging } = open;
  const shot = from === null ? undefined : clip.shots.find(({ start, end }) => start <= (from + to) / 2 && (from + to) / 2 < end);
  const entry = (open.judged = shot ?? clip);
  const title = shot ? `Shot ${clip.shots.indexOf(shot) + 1} of ${clip.shots.length}, ${clockTime(shot.start)} to ${clockTime(shot.end)}` : "The whole clip";
  const toWhole = shot && element("a", { href: addressOf({ from: null, to: null }), className: "soft" }, "Judge the whole clip");
  const captions = element("div", { className: "captions" });
  const buttons = judgingButtons(entry, { spelledOut: true, suggestion: writtenCaption(entry) });
  judging.replaceChildren(element("h3", {}, title, " ", toWhole), buttons, captions);
  follow(entry, captions, () => {
    const [first, ...others] = entry.captions.map(text => element("p", { dir: "auto" }, text));
    const more = others.length > 0 && element("details", {}, element("summary", { className: "soft" }, `${others.length} more`), others);
    captions.replaceChildren(element("div", {}, first, more));
  });
  timeline.markShot(shot);
}

function close() {
  open?.player.close();
  open = null;
}

// Show what the address says. `playFrom` may be earlier than the moment, so that a sentence is heard whole.
export async function showViewer({ onStep, reload = false, playFrom = null }) {
  const { open: id, from, to } = place();
  loading?.abort();
  panel.hidden = id === undefined;
  if (id === undefined || reload || open?.asked !== id) {
    close();
    panel.replaceChildren(heading(id ?? "", onStep), element("p", { className: "soft" }, "Loading…"));
    if (id === undefined) return;
    loading = new AbortController();
    try {
      open = { ...build(await get("clip", { id }, loading.signal), onStep), asked: id };
    } catch (error) {
      if (error.name !== "AbortError") panel.lastChild.replaceWith(element("p", { className: "bad", role: "alert" }, error.message));
      return;
    }
  }
  const hasMoment = Number.isFinite(Number(from)) && Number.isFinite(Number(to));
  const start = hasMoment ? Number(from) : open.clip.start;
  judge(hasMoment ? start : null, Number(to));
  forgetHidden();
  open.timeline.showSecond(start);
  open.player.play(Math.min(start, playFrom?.start ?? start), hasMoment ? Math.max(Number(to), playFrom?.end ?? 0) : open.clip.end);
}
