// Plays a clip from any second of its file: the file itself, or else short pieces that the server converts.

import { mediaAddress, request } from "./api.js";

const MIN_PIECE_SECONDS = 0.2;

export class Player {
  // `onTime` is told the second that is shown.
  constructor(clip, onTime) {
    this.clip = clip;
    this.mode = clip.playback.mode;
    this.pieceStart = 0;
    this.video = element("video", { controls: true, playsInline: true, hidden: !this.mode });
    this.note = element("p", { className: "soft" });
    this.problem = element("p", { id: "unplayed", hidden: Boolean(this.mode) }, clip.playback.problem);
    this.node = element("div", {}, this.video, this.problem, this.note);
    this.video.onerror = () => this.onFailure();
    this.video.onended = () => this.onPieceEnded();
    this.video.ontimeupdate = () => onTime(this.second);
  }

  get second() {
    return this.pieceStart + this.video.currentTime;
  }

  // It pauses at `until`, and goes on from there if asked.
  play(second, until = null) {
    if (!this.mode) return;
    const { video } = this;
    Object.assign(this, { wanted: second, until });
    if (this.mode === "pieces") {
      this.pieceStart = second;
      this.note.textContent = `This file is converted for the browser, ${this.clip.playback.piece_seconds} seconds at a time. This piece begins at ${clockTime(second)}.`;
      video.src = this.pieceAddress(second);
    } else {
      video.src ||= mediaAddress("video", { id: this.clip.id });
      video.currentTime = second;
    }
    video.play().catch(() => {}); // after a reload, a browser waits for a click
    cancelAnimationFrame(this.watching);
    this.watch();
  }

  // At each frame, since "timeupdate" would let a quarter of a second of the next shot through.
  watch() {
    const { video } = this;
    if (!video.paused && !video.seeking && this.until !== null && this.second >= this.until - 0.05) {
      if (this.second < this.until + 0.5) video.pause(); // or else the viewer has jumped ahead
      this.until = null;
    }
    if (this.mode === "pieces" && video.currentTime > 1 && this.nextPiece() && this.prepared !== this.nextPiece()) {
      this.prepared = this.nextPiece();
      request("video", { id: this.clip.id, at: this.prepared.toFixed(3) }, { method: "HEAD" }).catch(() => {});
    }
    this.watching = requestAnimationFrame(() => this.watch());
  }

  toggle() {
    if (this.video.paused) this.video.play().catch(() => {});
    else this.video.pause();
  }

  close() {
    cancelAnimationFrame(this.watching);
    this.mode = null;
    this.video.removeAttribute("src");
    this.video.load(); // which frees its connection
  }

  pieceAddress(second) {
    return mediaAddress("video", { id: this.clip.id, at: second.toFixed(3) });
  }

  nextPiece() {
    const start = this.pieceStart + this.clip.playback.piece_seconds;
    return start < this.clip.playback.end - MIN_PIECE_SECONDS ? start : null;
  }

  onPieceEnded() {
    if (this.mode === "pieces" && this.nextPiece()) this.play(this.nextPiece(), this.until);
  }

  async onFailure() {
    if (this.mode === "file") {
      this.mode = "pieces";
      this.play(Math.max(this.wanted, this.video.currentTime), this.until);
    } else if (this.mode) {
      const asking = request("video", { id: this.clip.id, at: this.pieceStart.toFixed(3) });
      const why = await asking.then(() => "this browser does not play H.264.", error => error.message);
      Object.assign(this.problem, { textContent: `The video cannot be played: ${why}`, hidden: false });
    }
  }
}
