// Helpers for the rendered DOM: traversal through shadow roots, text extraction, scrolling and hit tests.

const CONTROL_SELECTOR = `a[href], button, input:not([type=hidden]), select, textarea, summary, [contenteditable],
  [onclick], [draggable=true], [tabindex]:not([tabindex^="-"]), [role=button], [role=link], [role=checkbox],
  [role=radio], [role=switch], [role=tab], [role=option], [role^=menuitem], [role=slider], [role=combobox],
  [role=textbox]`;
const FIELD_SELECTOR = "input, select, textarea";
const GRAPHIC_SELECTOR = "img, svg, canvas, video, iframe, embed, object, progress, meter";

const getStyle = element => getComputedStyle(element);
const normalizeWhitespace = text =>
  text
    .replace(/[\u200b\u00ad]/g, "")
    .replace(/\s+/g, " ")
    .trim();
const getParent = node => node.assignedSlot ?? node.parentElement ?? node.parentNode?.host ?? null;
const getCenter = rect => [rect.left + rect.width / 2, rect.top + rect.height / 2];
const isInViewport = (x, y) => x >= 0 && y >= 0 && x < innerWidth && y < innerHeight;
const getBody = () => document.body ?? document.documentElement;

// Returns `node` itself, followed by its ancestors in the flat tree.
function getAncestors(node) {
  const ancestors = [];
  for (; node; node = getParent(node)) ancestors.push(node);
  return ancestors;
}

function getChildren(node) {
  const slotted = node.assignedNodes?.() ?? [];
  return slotted.length ? slotted : (node.shadowRoot ?? node).childNodes;
}

// Returns `root` itself, followed by its descendant elements in the flat tree.
function getDescendants(root) {
  const elements = [],
    stack = root ? [root] : [];
  while (stack.length) {
    const node = stack.pop();
    if (node.nodeType !== Node.ELEMENT_NODE) continue;
    elements.push(node);
    for (const child of [...getChildren(node)].reverse()) stack.push(child);
  }
  return elements;
}

// Returns the nearest element that generates a box, skipping those with `display: contents`.
const getBoxElement = node =>
  getAncestors(node).find(
    ancestor => ancestor.nodeType === Node.ELEMENT_NODE && getStyle(ancestor).display !== "contents",
  );

function createRange(node, start, end) {
  const range = new Range();
  range.selectNodeContents(node);
  if (start !== undefined) (range.setStart(node, start), range.setEnd(node, end));
  return range;
}

// Returns the bounding rectangle of `element`, or of its content if the element has zero area.
function getBounds(element) {
  const ownRect = element.getBoundingClientRect();
  if (ownRect.width && ownRect.height) return ownRect;
  return (
    [element, element.shadowRoot]
      .filter(Boolean)
      .map(node => createRange(node).getBoundingClientRect())
      .find(rect => rect.width && rect.height) ?? ownRect
  );
}

// Returns whether `element` is laid out, which is the definition of "visible" in a plain Playwright script.
function isDisplayed(element) {
  if (!element.isConnected || !getBoxElement(element)?.checkVisibility()) return false;
  const { width, height } = getBounds(element);
  return getStyle(element).visibility === "visible" && width > 0 && height > 0;
}

const getOpacity = element =>
  getAncestors(element).reduce((product, ancestor) => product * getStyle(ancestor).opacity, 1);
const isDisabled = element =>
  element.matches(":disabled") ||
  getAncestors(element).some(ancestor => ancestor.getAttribute("aria-disabled") === "true");

// Returns the laid-out text nodes in order, with null at every box or line boundary.
function getTextNodes(root) {
  const nodes = [],
    stack = [root];
  while (stack.length) {
    const node = stack.pop();
    if (node === null || node.nodeType === Node.TEXT_NODE) {
      if (node === null || getStyle(getParent(node)).visibility === "visible") nodes.push(node);
    } else if (
      node.nodeType === Node.ELEMENT_NODE &&
      !node.matches(FIELD_SELECTOR) &&
      getBoxElement(node).checkVisibility()
    ) {
      const { display } = getStyle(node);
      if (display === "none") continue;
      if (node.localName === "br" || node.localName === "text" || !["inline", "contents"].includes(display))
        (nodes.push(null), stack.push(null));
      const isCollapsed = node.localName === "details" && !node.open;
      for (const child of [...getChildren(node)].reverse())
        if (!isCollapsed || child.localName === "summary") stack.push(child);
    }
  }
  return nodes;
}

const getTextLines = element =>
  getTextNodes(element)
    .map(node => node?.data.replace(/\s+/g, " ") ?? "\n")
    .join("")
    .split("\n")
    .map(normalizeWhitespace)
    .filter(Boolean);

function getElementAt(x, y) {
  let hit = document.elementFromPoint(x, y);
  for (let inner; (inner = hit?.shadowRoot?.elementFromPoint(x, y)) && inner !== hit;) hit = inner;
  return hit;
}

function getFocusedElement() {
  let focused = document.activeElement;
  while (focused?.shadowRoot?.activeElement) focused = focused.shadowRoot.activeElement;
  return focused;
}

const isOnTop = (element, x, y) => getAncestors(getElementAt(x, y)).includes(getBoxElement(element));

// Returns the user-scrollable containers of `element`, innermost first. `overflow: hidden` is not user-scrollable.
function getScrollContainers(element) {
  const root = document.documentElement;
  const overflowSource = getStyle(root).overflow === "visible" ? getBody() : root;
  const getScrollAxes = (node, overflowValues) => {
    const style = getStyle(node);
    return { x: overflowValues.includes(style.overflowX), y: overflowValues.includes(style.overflowY) };
  };
  const inner = getAncestors(element)
    .filter(node => node !== root && node !== overflowSource)
    .map(node => ({ node, ...getScrollAxes(node, ["auto", "scroll"]), getRect: () => node.getBoundingClientRect() }));
  const outer = {
    node: document.scrollingElement ?? root,
    ...getScrollAxes(overflowSource, ["auto", "scroll", "visible"]),
  };
  return [...inner, { ...outer, getRect: () => new DOMRect(0, 0, innerWidth, innerHeight) }].filter(
    ({ x, y }) => x || y,
  );
}

// Scrolls the user-scrollable containers until `getTargetRect()` is at the fraction `alignment` of their size.
// Returns whether the target moved.
function scrollTowards(element, getTargetRect, alignment) {
  let moved = false;
  for (const { node, x, y, getRect } of getScrollContainers(element)) {
    const [fromX, fromY] = getCenter(getTargetRect()),
      box = getRect(),
      { scrollLeft, scrollTop } = node;
    const left = x ? fromX - box.left - box.width * alignment : 0,
      top = y ? fromY - box.top - box.height * alignment : 0;
    node.scrollBy({ left, top, behavior: "instant" });
    const [toX, toY] = getCenter(getTargetRect());
    if (Math.hypot(toX - fromX, toY - fromY) >= 1) moved = true;
    else node.scrollTo({ left: scrollLeft, top: scrollTop, behavior: "instant" });
  }
  return moved;
}

// The viewport fractions to scroll a target to, tried in order until no sticky bar or floating button covers it.
const SCROLL_ALIGNMENTS = [0.5, 0.2, 0.8];

function formatElement(element) {
  if (!element) return "nothing";
  const classes = [...element.classList]
    .slice(0, 2)
    .map(name => `.${name}`)
    .join("");
  return `<${element.localName}${element.id ? `#${element.id}` : classes}>`.slice(0, 80);
}
