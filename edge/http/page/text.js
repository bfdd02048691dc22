// All that comes from the daemon is set as text, never as markup.

export const amount = (value, unit, digits = 1) => ((value ?? null) === null ? "–" : `${value.toFixed(digits)}${unit}`);
export const joules = (measured, estimated) => ((measured ?? null) === null && estimated ? `≈${amount(estimated, "")}` : amount(measured, ""));

export function duration(seconds) {
  return seconds < 100 ? amount(seconds, " s", 0) : seconds < 6000 ? amount(seconds / 60, " min", 0) : amount(seconds / 3600, " h", 0);
}

export function element(name, className = "", ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// One of the daemon's messages, which put a setting's name between backticks.
export function message(text) {
  return text.split(/`([\w .=/-]+)`/).map((part, at) => (at % 2 ? element("code", "", part) : part));
}

export const setText = (target, text) => update(target, [text]);
export const setMessage = (target, text) => update(target, message(text));

// What the reader has selected stays as it is, so that it can be copied.
function update(target, children) {
  const fresh = element("span", "", ...children), selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(target, true);
  if (fresh.textContent !== target.textContent && !isSelected) target.replaceChildren(...fresh.childNodes);
}
