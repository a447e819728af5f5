// The address holds all that is shown, so that Back, reload and a second tab work.
//
// The list:  q, like (with start and end), picture, view, per, the fields of the filters, page
// The clip:  open, from, to

import { queryString } from "./api.js";

export const PAGE_SIZE = 24;
export const CLOSED = { open: null, from: null, to: null };
export const NO_SEARCH = { q: null, like: null, start: null, end: null, picture: null };
const DEFAULT_PER_VIDEO = 3;

export function place() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

export function addressOf(changes) {
  const query = queryString({ ...place(), ...changes });
  return query ? `/?${query}` : "/";
}

export function go(address, { replace = false } = {}) {
  if (replace || address === location.pathname + location.search) {
    history.replaceState(history.state, "", address);
  } else {
    history.replaceState({ ...history.state, scroll: scrollY }, "");
    history.pushState(null, "", address);
  }
  dispatchEvent(new Event("placechange"));
}

export function isSearch({ q, like, picture } = place()) {
  return Boolean(q || like || picture);
}

export function pageNumber() {
  return Math.max(1, Number.parseInt(place().page) || 1);
}

function quoted(text) {
  return `'${text.replaceAll("'", "''")}'`;
}

// All the filters as one SQL condition.
function condition({ sort, min, max, split, label, decision, name, where }) {
  const parts = [];
  if (sort && min) parts.push(`${sort} >= ${Number(min)}`);
  if (sort && max) parts.push(`${sort} <= ${Number(max)}`);
  if (split) parts.push(`split = ${quoted(split)}`);
  if (label) parts.push(`label = ${quoted(label)}`);
  if (decision) parts.push(decision === "none" ? "decision is null" : `decision::varchar is not distinct from ${quoted(decision)}`);
  if (name) parts.push(`contains(lower(concat(id, ' ', captions::varchar)), lower(${quoted(name)}))`);
  if (where) parts.push(parts.length ? `(${where})` : where);
  return parts.join(" and ");
}

// What the API is asked for. `per` is "clip" or "shot".
export function selection(per) {
  const now = place();
  const page = { per, offset: (pageNumber() - 1) * PAGE_SIZE, limit: PAGE_SIZE };
  if (now.view === "duplicates") return page;
  if (!isSearch()) return { ...page, where: condition(now), sort: now.sort, descending: now.descending };
  const { q, like, start, end, picture } = now;
  const where = condition({ ...now, sort: null });
  return { ...page, where, q, like, start, end, picture, per_video: now.per_video ?? DEFAULT_PER_VIDEO };
}
