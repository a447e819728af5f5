// The list of clips on the store's page. Only a few are drawn at a time, so that a large store stays quick.

const CLIPS_AT_ONCE = 30;
const { features, clips } = JSON.parse(document.getElementById("data").textContent);
const list = document.querySelector("main");
const search = document.getElementById("search");
const only = document.getElementById("only");
const more = document.getElementById("more");
let found = [];

clips.forEach((clip, number) => {
  clip.pictures = document.getElementById(`pictures-${number}`);
  clip.searchId = searchable(clip.id);
  clip.searchText = searchable([clip.id, ...clip.captions].join("\n"));
});

// The caption that fits the search comes first, so that it shows why the clip was found.
function fillCaptions(details, clip) {
  const fits = queryTest(search.value);
  const firstFitting = clip.captions.findIndex(caption => fits("", searchable(caption)));
  const others = [...clip.captions];
  const [first] = others.splice(Math.max(firstFitting, 0), 1);
  details.hidden = first === undefined;
  details.firstChild.textContent = others.length ? `${first} (and ${others.length} more)` : first;
  details.append(...others.map(caption => element("p", {}, caption)));
}

function fillRows(paragraph, clip) {
  clip.rows.forEach((rows, index) => {
    const state = rows === null ? "not computed" : rows === 0 ? "empty" : counted(rows, "row");
    const part = element("span", {}, `${features[index]}: ${state}`);
    part.classList.toggle("absent", !rows);
    paragraph.append(index ? ", " : "", part);
  });
}

function card(clip) {
  const article = document.getElementById("card").content.firstElementChild.cloneNode(true);
  const part = selector => article.querySelector(selector);
  part("h3").textContent = clip.id;
  part(".facts").textContent = clip.seconds ? `${clip.split}, ${clip.seconds.toFixed(1)} s` : clip.split;
  part(".video").textContent = clip.video;
  part("code").textContent = clip.command;
  fillCaptions(part(".captions"), clip);
  fillRows(part(".rows"), clip);
  if (clip.pictures) part(".command").replaceWith(clip.pictures.content.cloneNode(true));
  return article;
}

function showMore() {
  const shown = list.children.length;
  list.append(...found.slice(shown, shown + CLIPS_AT_ONCE).map(card));
  more.hidden = list.children.length === found.length;
}

function isInChosenState(clip) {
  if (!only.value) return true;
  const [state, feature] = only.value.split("/");
  const rows = clip.rows[features.indexOf(feature)];
  return state === "empty" ? rows === 0 : rows === null;
}

function update() {
  const fits = queryTest(search.value);
  const isNamed = clip => clip.id === search.value.trim();
  found = clips.filter(clip => isInChosenState(clip) && fits(clip.searchId, clip.searchText));
  found.sort((first, second) => isNamed(second) - isNamed(first));
  document.getElementById("count").textContent = `${found.length.toLocaleString("en")} of ${counted(clips.length, "clip")}`;
  list.replaceChildren();
  showMore();
}

more.addEventListener("click", showMore);
for (const button of document.querySelectorAll(".lacking")) {
  button.addEventListener("click", () => {
    search.value = "";
    only.value = button.value;
    only.dispatchEvent(new Event("change"));
    list.scrollIntoView();
  });
}
connectControls(document.getElementById("controls"), list, update);
