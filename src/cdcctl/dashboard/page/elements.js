// Every name and value becomes a text node here. Nothing is ever parsed as HTML.

const GOOD = ["running", "live", "equal", "Healthy"];
const UNDER_WAY = ["starting", "copying", "behind", "paused", "restarting", "unassigned"];
const NEITHER = ["unknown", "Unknown", "dropped", "skipped", "unverified"];

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child != null));
  return made;
}

/** Leaves alone what has not changed, so that selected text stays selected. */
export function show(parent, ...children) {
  const wanted = [...element("div", "", ...children).childNodes];
  wanted.forEach((child, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.children && old.cloneNode().isEqualNode(child.cloneNode())) show(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function level(state) {
  return GOOD.includes(state) ? "good" : UNDER_WAY.includes(state) ? "warn" : NEITHER.includes(state) ? "idle" : "bad";
}

export function badge(state) {
  return element("span", `badge ${level(state)}`, state);
}

/** A message, with the commands in it set as code. Any other backtick may be part of a name. */
export function prose(text) {
  return text.split(/`(cdcctl [^`]+|verify)`/).map((part, place) => (place % 2 ? element("code", "", part) : part));
}

/** `columns` maps each heading to its cells' class, and `rows` are lists of cells. */
export function table(columns, rows) {
  const classes = Object.values(columns);
  const row = (tag, cells) => element("tr", "", ...cells.map((cell, place) => element(tag, classes[place], cell)));
  const body = rows.map((cells) => row("td", cells));
  return element("table", "", element("thead", "", row("th", Object.keys(columns))), element("tbody", "", ...body));
}
