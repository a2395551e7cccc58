// Describes the elements that a target matched, and finds the points where a click reaches them.

const FILLABLE_SELECTOR = `textarea, [role=slider],
  input:not([type=button], [type=checkbox], [type=file], [type=image], [type=radio], [type=reset], [type=submit])`;

let matcher,
  matches = [];

// `matcher` is Playwright's injected script: see `private_api_matcher.py`.
const queryElements = selector => matcher.querySelectorAll(matcher.parseSelector(selector), document);

const getControl = element =>
  element.matches(CONTROL_SELECTOR) && !element.matches("label")
    ? element
    : (getAncestors(element).find(ancestor => ancestor.control)?.control ?? element);

// Returns the displayed elements that a user clicks to operate `element`. A styled label often replaces a native input.
function getSurfaces(element) {
  if (!element.matches(FIELD_SELECTOR)) return [element].filter(isDisplayed);
  const labels = [...(element.labels ?? [])].filter(isDisplayed);
  const needsWrapper = element.matches("[type=file], select") && getBounds(element).width <= 2 && !labels.length;
  const wrapper = needsWrapper ? getAncestors(element).slice(1, 3).find(isDisplayed) : null;
  return [element, ...labels, wrapper].filter(surface => surface && isDisplayed(surface));
}

function getCheckedState(control) {
  if (control.matches("[type=checkbox], [type=radio]")) return control.checked;
  const state = ["checked", "pressed", "selected"].map(name => control.getAttribute(`aria-${name}`)).find(Boolean);
  return state ? state === "true" : null;
}

function getValues(control) {
  if (control.matches("select")) return [control.value, ...[...control.selectedOptions].map(option => option.label)];
  return [String(control.value ?? control.getAttribute("aria-valuenow") ?? getTextLines(control).join("\n"))];
}

function getTexts(element) {
  if (element.matches(FIELD_SELECTOR)) return getValues(element).reverse();
  return [getTextLines(element).join(" "), element.textContent, element.innerText ?? ""].map(normalizeWhitespace);
}

function describeElement(element, style) {
  const control = getControl(element);
  return {
    kind: control.matches("input") ? control.type : (control.getAttribute("role") ?? control.localName),
    texts: getTexts(element).map(text => text.slice(0, 200000)),
    values: getValues(control).map(text => text.slice(0, 200000)),
    options: control.matches("select") ? [...control.options].map(option => [option.label, option.value]) : null,
    checked: getCheckedState(control),
    disabled: isDisabled(control) || Boolean(element.closest("button:disabled")),
    readonly: control.readOnly === true,
    is_fillable: control.matches(FILLABLE_SELECTOR) || element.isContentEditable === true,
    invalid: control.validity?.valid === false || control.getAttribute("aria-invalid") === "true",
    style: style ? getStyle(element).getPropertyValue(style) || String(getStyle(element)[style] ?? "") : null,
    has_surface: getSurfaces(element).length > 0,
    is_control: control === element,
    is_tab_stop: !(control.getAttribute("tabindex") < 0),
  };
}

const describeMatches = (detailed, style) =>
  matches.map((element, index) => ({
    index,
    displayed: isDisplayed(element),
    ...(detailed ? describeElement(element, style) : {}),
  }));

// Sets `matches` and returns their descriptions, or returns an error message if `selector` is invalid.
api.findMatches = (selector, detailed, style) => {
  matcher ??= newMatcher();
  try {
    matches = queryElements(selector);
  } catch (error) {
    return error.message;
  }
  return describeMatches(detailed, style);
};

// Calls the `fill`, `focusNode` or `selectOptions` method of Playwright's injected script on the only match.
api.operateOnSelector = (selector, method, argument) => {
  matcher ??= newMatcher();
  const elements = queryElements(selector);
  try {
    const outcome = elements.length === 1 ? matcher[method](elements[0], argument) : "error:notconnected";
    return typeof outcome === "string" ? outcome : "done";
  } catch (error) {
    return `error:${error.message}`;
  }
};

// The equivalent of `findMatches` for `public_api_matcher.py`, which dispatches an event on each match.
let collection;

api.startCollecting = (eventType, options) => {
  collection?.controller.abort();
  collection = { elements: new Set(), controller: new AbortController() };
  addEventListener(
    eventType,
    event => {
      collection.elements.add(event.composedPath()[0]);
      // A microtask runs after the whole query and before the page's next task, so no match can be stale.
      collection.descriptions ??= Promise.resolve().then(() => {
        matches = [...collection.elements];
        return describeMatches(options.detailed, options.style);
      });
    },
    { capture: true, signal: collection.controller.signal },
  );
};

// Throws if the document was replaced after `startCollecting`, which makes the caller retry.
api.describeCollected = expectedCount => {
  const { elements, controller } = collection;
  controller.abort();
  if (elements.size !== expectedCount) throw new Error(`Collected ${elements.size} of ${expectedCount} matches.`);
  matches = [...elements];
  return collection.descriptions ?? [];
};

// Returns whether `value` is entered into the match with the keyboard, rather than picked or rejected.
api.acceptsTyping = (index, value) => {
  const control = getControl(matches[index]);
  if (!control.matches("input")) return control.matches("textarea") || matches[index].isContentEditable;
  return control.type === "number" ? !isNaN(value) : /^(email|password|search|tel|text|url)$/.test(control.type);
};

api.describeMatch = index =>
  matches[index]?.isConnected ? { index, displayed: true, ...describeElement(matches[index]) } : null;

api.isFocused = index => getControl(matches[index]).matches(":focus-within");

api.blurFocused = () => getFocusedElement()?.blur();
api.hasCaret = () => Boolean(getFocusedElement()?.matches(":read-write"));

// Focuses the match as the Tab key would, but without scrolling containers that a user cannot scroll.
api.focusMatch = index => {
  getControl(matches[index]).focus({ preventScroll: true });
  return api.isFocused(index);
};

function getSamplePoints(surface, position) {
  if (position) {
    const { left, top } = surface.getBoundingClientRect();
    return [[left + surface.clientLeft + position.x, top + surface.clientTop + position.y]];
  }
  const lineRects = [...surface.getClientRects()].filter(rect => rect.width && rect.height);
  const fractions = [
    [0.5, 0.5],
    [0.2, 0.5],
    [0.8, 0.5],
    [0.5, 0.15],
    [0.5, 0.85],
    [0.05, 0.1],
    [0.95, 0.9],
  ];
  return (lineRects.length ? lineRects.slice(0, 3) : [getBounds(surface)]).flatMap(rect => {
    const left = Math.max(rect.left, 0),
      width = Math.min(rect.right, innerWidth) - left;
    const top = Math.max(rect.top, 0),
      height = Math.min(rect.bottom, innerHeight) - top;
    return width > 0 && height > 0 ? fractions.map(([x, y]) => [left + width * x, top + height * y]) : [];
  });
}

function isClickTarget(surface, x, y) {
  const hitPath = getAncestors(getElementAt(x, y)),
    owner = surface.closest("button, a, [role=button], [role=link]") ?? surface;
  if (surface.control && hitPath.slice(0, hitPath.indexOf(surface)).some(ancestor => ancestor.matches("a[href]")))
    return false;
  return (
    hitPath.includes(getBoxElement(owner)) ||
    hitPath.includes(surface) ||
    (surface.control && hitPath[0] === surface.control)
  );
}

// Finds a point where a click hits `element`. Scrolls only user-scrollable containers or, with `force`, any container.
function findClickPoint(element, position, force) {
  const surfaces = getSurfaces(element);
  const findPoint = () =>
    surfaces.flatMap(surface =>
      getSamplePoints(surface, position).filter(point => isClickTarget(surface, ...point)),
    )[0];
  let point = findPoint(),
    scrolled = false;
  for (const surface of surfaces)
    for (const alignment of SCROLL_ALIGNMENTS) {
      if (point) break;
      const getTargetRect = () =>
        position ? new DOMRect(...getSamplePoints(surface, position)[0]) : getBounds(surface);
      scrolled = scrollTowards(surface, getTargetRect, alignment) || scrolled;
      point = findPoint();
    }
  if (!point && force && surfaces.length) {
    surfaces[0].scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
    point = findPoint();
  }
  // An element that is not displayed may appear when the pointer hovers over its ancestor.
  const hoverPoint =
    point ?? getSamplePoints(surfaces[0] ?? getAncestors(element).find(isDisplayed) ?? element, position)[0] ?? null;
  const obstacle = point ? null : hoverPoint ? formatElement(getElementAt(...hoverPoint)) : "the edge of the window";
  // A toast may stay open while the pointer is over it.
  const isOverlay = node => getStyle(node).position === "fixed" && !getAncestors(element).includes(node);
  const isUnderOverlay = !point && hoverPoint && getAncestors(getElementAt(...hoverPoint)).some(isOverlay);
  return {
    point: hoverPoint,
    obstacle,
    is_under_overlay: Boolean(isUnderOverlay),
    scrolled,
    is_moving: isMoving(element),
  };
}

api.runHitTest = async (index, position, force) => {
  const hitTest = findClickPoint(matches[index], position, force);
  if (!hitTest.scrolled) return hitTest;
  await waitForFrame(); // Scroll events are dispatched with the next frame.
  return findClickPoint(matches[index], position, force);
};
