// The card of a clip, a shot or a hit.

import { mediaAddress } from "./api.js";
import { follow, judgingButtons } from "./judging.js";

const BADGES = { keep: "Kept", drop: "Dropped" };

export function thumbnail({ id, start, end, why }, onerror) {
  const seen = why?.find(reason => reason.text === null && reason.start >= start && reason.start < end);
  const middle = end === null ? null : (start + end) / 2;
  const at = seen ? Math.min((seen.start + seen.end) / 2, (seen.start + end) / 2) : middle;
  return element("img", { loading: "lazy", alt: "", onerror, src: mediaAddress("thumbnail", { id, at: at?.toFixed(3) }) });
}

export function shortNumber(value) {
  return typeof value === "number" ? String(Number(value.toPrecision(3))) : (value ?? "none");
}

function facts(entry, column) {
  const parts = [];
  if (entry.row !== null && entry.row !== undefined) parts.push(`row ${entry.row}`);
  else if (entry.shot || entry.why) parts.push(`${clockTime(entry.start)} to ${clockTime(entry.end)}`);
  if (entry.score !== undefined) parts.push(`score ${entry.score.toFixed(2)}`);
  if (entry.split) parts.push(entry.split);
  if (entry.columns?.label) parts.push(entry.columns.label);
  if (column && column in (entry.columns ?? {})) parts.push(`${column} ${shortNumber(entry.columns[column])}`);
  return parts.join(" · ");
}

function drawCaption(paragraph, { captions, corrected, columns }) {
  const computed = corrected ? null : (columns?.caption ?? columns?.transcript);
  const more = captions.length > 1 ? ` (and ${captions.length - 1} more)` : "";
  paragraph.textContent = captions.length ? captions[0] + more : (computed ?? "");
  paragraph.classList.toggle("generated", !captions.length);
  if (corrected) paragraph.append(element("span", { className: "soft" }, " (corrected)"));
}

// `column` is a score to show, and `note` a remark such as "Best copy".
export function card(entry, { onOpen, column, note }) {
  const badge = element("span", { className: "badge" });
  const length = entry.end !== null && element("span", { className: "length" }, `${(entry.end - entry.start).toFixed(1)} s`);
  const noPicture = ({ target }) => target.replaceWith("No picture");
  const picture = entry.absent ? (entry.video ? "Video missing" : "No video") : thumbnail(entry, noPicture);
  const opener = element("button", { className: "thumbnail", onclick: onOpen, ariaLabel: `Open ${entry.id}` }, picture, badge, length);
  const caption = element("p", { className: "caption", dir: "auto" });
  const text = element(
    "div",
    { className: "text" },
    element("h3", { title: entry.id }, entry.id),
    element("p", { className: "soft facts" }, facts(entry, column)),
    note && element("p", { className: "best" }, note),
    entry.why && whyList(entry.why),
    caption,
  );
  const isPartOfClip = entry.why && !entry.shot; // so its buttons must say that they are about all of the clip
  const article = element("article", { className: "item" }, opener, text, judgingButtons(entry, { spelledOut: isPartOfClip }));
  follow(entry, article, () => {
    article.dataset.decision = entry.decision ?? "";
    badge.textContent = BADGES[entry.decision] ?? "";
    drawCaption(caption, entry);
  });
  return article;
}
