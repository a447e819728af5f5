// A clip's shots, words and features along one axis of time.

import { shortNumber, thumbnail } from "./cards.js";
import { follow, nameOf } from "./judging.js";

const MIN_PIXELS_PER_SECOND = 6; // a longer clip scrolls
const TICK_SECONDS = [0.5, 1, 2, 5, 10, 15, 30];
const TICKS_ON_SCREEN = 6;

export class Timeline {
  constructor(clip, { onSeek, onShot }) {
    this.clip = clip;
    this.seconds = (clip.end ?? clip.start + 1) - clip.start;
    this.shots = clip.shots.map(shot => this.shotButton(shot, onShot));
    this.playhead = element("div", { id: "playhead" });
    this.tracks = element("div", { id: "tracks" }, clip.end !== null && this.ruler());
    this.tracks.style.width = `${MIN_PIXELS_PER_SECOND * this.seconds}px`;
    if (this.shots.length) this.addTrack(counted(this.shots.length, "shot"), "shots", this.shots);
    this.addCaptions();
    const textFirst = clip.tracks.toSorted((first, second) => Boolean(first.image) - Boolean(second.image));
    for (const track of textFirst) this.addFeature(track);
    this.tracks.append(this.playhead);
    this.tracks.onclick = event => {
      if (event.target.closest(".shot")) return;
      const { left, width } = this.tracks.getBoundingClientRect();
      onSeek(clip.start + (this.seconds * (event.clientX - left)) / width);
    };
    this.node = element("div", { id: "timeline" }, this.tracks);
  }

  placed(node, start, end) {
    node.style.left = `${(100 * (start - this.clip.start)) / this.seconds}%`;
    if (end !== undefined) node.style.width = `${(100 * (end - start)) / this.seconds}%`;
    return node;
  }

  ruler() {
    const step = TICK_SECONDS.find(seconds => seconds * TICKS_ON_SCREEN >= this.seconds) ?? 15;
    const ticks = [];
    for (let second = Math.ceil(this.clip.start / step) * step; second < this.clip.end - step / 2; second += step) {
      ticks.push(this.placed(element("span", {}, clockTime(second).replace(/\.0$/, "")), second));
    }
    return element("div", { className: "track ruler" }, ticks);
  }

  addTrack(name, kind, parts) {
    const track = element("div", { className: `track ${kind}` }, parts);
    this.tracks.append(element("p", { className: "soft track-name" }, name), track);
    return track;
  }

  shotButton(shot, onShot) {
    const picture = !shot.absent && thumbnail(shot, ({ target }) => target.remove());
    const button = element("button", { className: "shot", title: nameOf(shot), tabIndex: -1, onclick: () => onShot(shot) }, picture);
    follow(shot, button, () => (button.dataset.decision = shot.decision ?? ""));
    return this.placed(button, shot.start, shot.end);
  }

  cue(start, end, text) {
    return this.placed(element("span", { className: "cue", title: text, dir: "auto" }, text), start, end);
  }

  // Those of the shots, or else the clip's own.
  addCaptions() {
    const { clip } = this;
    const track = this.addTrack("captions", "", []);
    let isDue = false;
    const draw = () => {
      isDue = false;
      const ofShots = clip.shots.filter(shot => shot.captions.length);
      const entries = ofShots.length ? ofShots : [clip].filter(() => clip.captions.length);
      track.replaceChildren(...entries.map(entry => this.cue(entry.start, entry.end ?? clip.start + 1, entry.captions[0])));
      track.hidden = track.previousSibling.hidden = !entries.length;
    };
    const drawSoon = () => {
      if (!isDue) queueMicrotask(draw); // once, however many shots have changed
      isDue = true;
    };
    for (const entry of [clip, ...clip.shots]) follow(entry, track, drawSoon);
  }

  addFeature({ name, image, lines, extent, start, end, is_timed: isTimed }) {
    if (!isTimed) {
      const whole = [this.clip.start, this.clip.start + this.seconds];
      const parts = image ? [this.placed(element("img", { className: "map", src: image, alt: "" }), ...whole)] : [];
      this.addTrack(`${name}: rows 0 to ${end - 1}, which have no times`, "", parts);
    } else if (image) {
      const map = this.placed(element("img", { className: "map", src: image, alt: `Heat map of ${name}` }), start, end);
      const range = extent ? `: ${shortNumber(extent[0])} (dark) to ${shortNumber(extent[1])} (yellow)` : "";
      this.addTrack(name + range, extent ? "score" : "", [map]);
    } else {
      this.addTrack(name, "", lines.map(line => this.cue(...line)));
    }
  }

  markShot(shot) {
    this.shots.forEach((button, index) => (button.ariaCurrent = this.clip.shots[index] === shot));
  }

  showSecond(second) {
    this.placed(this.playhead, Math.min(Math.max(second, this.clip.start), this.clip.start + 0.995 * this.seconds));
    const fromLeft = this.playhead.offsetLeft - this.node.scrollLeft;
    if (fromLeft < 0 || fromLeft > this.node.clientWidth) this.node.scrollLeft += fromLeft - this.node.clientWidth / 3;
  }
}
