// What the offline pages and the server's page share.

// Children that are strings become text, and never markup. Those that are null, undefined or false are left out.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(child => child !== null && child !== undefined && child !== false));
  return made;
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

// As a player shows it, and as the commands print it: 0:07.5, or 1:02:03.0.
function clockTime(seconds) {
  const tenths = Math.round(10 * seconds);
  const hours = Math.floor(tenths / 36000);
  const minutes = Math.floor(tenths / 600) % 60;
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

// Why a hit matched. A line whose words and meaning both match is shown once.
function whyList(reasons) {
  const names = { picture: "seen", example: "looks alike", words: "words", meaning: "meaning" };
  const kindsByText = new Map();
  for (const { kind, text } of reasons) kindsByText.set(text, [...(kindsByText.get(text) ?? []), names[kind]]);
  const lines = [...kindsByText].map(([text, kinds]) => {
    const line = text !== null && element("span", { className: "line", dir: "auto" }, text);
    return element("p", {}, element("span", { className: "kind" }, kinds.join(", ")), " ", line);
  });
  return element("div", { className: "why" }, lines);
}
