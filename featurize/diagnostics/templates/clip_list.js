// What the pages that list clips share: searching by words, and controls that survive the Back button.

const UNSPACED_SCRIPT = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const MIN_LETTERS_WITHIN_A_WORD = 4; // "man" is not looked for in "woman"
const LETTER = "[\\p{L}\\p{M}\\p{N}]";

function searchable(text) {
  return text.normalize("NFC").toLowerCase();
}

function wordTest(word) {
  if (UNSPACED_SCRIPT.test(word) || word.length >= MIN_LETTERS_WITHIN_A_WORD) return text => text.includes(word);
  const escaped = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const startOfWord = new RegExp(`(?<!${LETTER})${escaped}`, "u");
  return text => text.includes(word) && startOfWord.test(text);
}

// Returns a test of a clip's searchable id and text. It passes if the id starts with the query, or if the text has
// each word of the query, in any order, as far as it has been typed. A query with a digit may be any part of the id.
function queryTest(query) {
  const wanted = searchable(query).trim();
  const tests = wanted.split(/\s+/).filter(Boolean).map(wordTest);
  const fitsId = /\d/.test(wanted) ? id => id.includes(wanted) : id => id.startsWith(wanted);
  return (id, text) => fitsId(id) || tests.every(test => test(text));
}

// Calls `update` now and after each change of a control in `bar`, and then shows the top of `list`.
// The controls' values are kept in the history, because a browser restores them only after scripts have run.
function connectControls(bar, list, update) {
  const controls = [...bar.querySelectorAll("input, select")];
  for (const control of controls) {
    control.value = history.state?.[control.id] ?? control.value;
    control.addEventListener(control.matches("select") ? "change" : "input", () => {
      history.replaceState(Object.fromEntries(controls.map(each => [each.id, each.value])), "");
      update();
      if (list.getBoundingClientRect().top < bar.offsetHeight) list.scrollIntoView();
    });
  }
  // The bar sticks to the top, and must not cover what is scrolled into view.
  new ResizeObserver(() => {
    document.documentElement.style.scrollPaddingTop = `${bar.offsetHeight}px`;
  }).observe(bar);
  update();
}
