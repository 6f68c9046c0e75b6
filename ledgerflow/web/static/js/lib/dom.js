// Building and updating the page. Strings only ever become text nodes, so data cannot turn into markup.

const PROPERTIES = new Set(["value", "checked"]);

/** h("a.button", {href, onclick}, "text", child, [more]). Null and false, as attributes or children, are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (attributes.class) classes.push(...attributes.class.split(" ").filter(Boolean));
  if (classes.length) element.className = classes.join(" ");
  element.append(...present(children));
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false || name === "class") continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (PROPERTIES.has(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** Replace an element's content. Parts with a `data-key` keep their focus, their scrolling and their being open. */
export function redraw(element, ...children) {
  const before = new Map();
  for (const part of element.querySelectorAll("[data-key]")) {
    const focused = part === document.activeElement || part.querySelector(":scope > summary:focus");
    before.set(part.dataset.key, { focused, open: part.open, top: part.scrollTop });
  }
  const { scrollLeft, scrollTop } = element;
  fill(element, children);
  for (const part of element.querySelectorAll("[data-key]")) {
    const was = before.get(part.dataset.key);
    if (!was) continue;
    if (was.open !== undefined) part.open = was.open;
    if (was.top) part.scrollTop = was.top;
    if (was.focused) (part.querySelector(":scope > summary") ?? part).focus({ preventScroll: true });
  }
  if (scrollLeft || scrollTop) element.scrollTo(scrollLeft, scrollTop);
}

const drawn = new WeakMap();
const postponed = new Map();
let pressed = null;

/** Redraw only if `facts` differ from last time. A part under a pressed pointer waits, or the click would be lost. */
export function update(element, facts, draw) {
  if (pressed && element.contains(pressed)) return void postponed.set(element, [facts, draw]);
  postponed.delete(element);
  const signature = JSON.stringify(facts);
  if (drawn.get(element) === signature) return;
  drawn.set(element, signature);
  redraw(element, draw());
}

addEventListener("pointerdown", (event) => (pressed = event.target), true);
for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, release, true);

function release() {
  pressed = null;
  setTimeout(() => [...postponed].forEach(([element, args]) => update(element, ...args)));
}

let lastId = 0;
export const newId = () => `field-${++lastId}`;
