// Locates an element's glyphs on the screen. `visibility_checker.py` decides from pixels whether they are painted.

const MAX_GLYPHS = 120;
const MAX_OCCURRENCES = 4;
const foldCase = character => character.toLowerCase()[0];
const isAlphanumeric = character => /[\p{L}\p{N}]/u.test(character);

// A visual form is one way in which an element can be visible: as text (`glyphs`) or as a painted box.
let visualForms = [];

// Returns every non-whitespace character that is laid out in `element`, with the index of its word.
function getGlyphs(element) {
  const glyphs = [];
  let wordIndex = 0;
  for (const node of getTextNodes(element).filter(Boolean)) {
    const isMasked = getStyle(getParent(node)).webkitTextSecurity !== "none";
    for (const match of node.data.matchAll(/[^\s\u200b\u00ad]/gu)) {
      if (glyphs.at(-1)?.node !== node || glyphs.at(-1).end !== match.index) wordIndex++;
      const text = isMasked ? "•" : match[0];
      glyphs.push({ node, start: match.index, end: match.index + match[0].length, text, word_index: wordIndex });
    }
  }
  return glyphs;
}

const getGlyphRect = ({ node, start, end }) => createRange(node, start, end).getBoundingClientRect();

function findOccurrences(glyphs, needle) {
  const haystack = glyphs.map(glyph => foldCase(glyph.text)).join("");
  const normalizedNeedle = [...needle.replace(/[\s\u200b\u00ad]/g, "")].map(foldCase).join(""),
    occurrences = [];
  for (
    let offset = -1;
    occurrences.length < MAX_OCCURRENCES && (offset = haystack.indexOf(normalizedNeedle, offset + 1)) >= 0;
  )
    occurrences.push(glyphs.slice(offset, offset + normalizedNeedle.length));
  return occurrences;
}

// Returns the first glyphs of every text node, excluding text that is for screen readers only.
function sampleGlyphs(element, glyphs) {
  const bounds = getBounds(element),
    counts = new Map();
  const isForSightedUsers = glyph => {
    const container = getBoxElement(glyph.node),
      { width, height } = getBounds(container),
      rect = getGlyphRect(glyph);
    return container === element || (width > 2 && height > 2 && rect.right >= bounds.left && rect.height > 0);
  };
  return glyphs
    .filter(({ node }) => counts.set(node, (counts.get(node) ?? 0) + 1).get(node) <= 6)
    .slice(0, 4 * MAX_GLYPHS)
    .filter(isForSightedUsers);
}

function createTextForm(element, glyphs, requireAllWords) {
  const alphanumeric = glyphs.filter(glyph => isAlphanumeric(glyph.text));
  const selected = (alphanumeric.length ? alphanumeric : glyphs).slice(0, MAX_GLYPHS);
  const containers = [...new Set(selected.map(glyph => getBoxElement(glyph.node)))];
  const truncatingElement = containers
    .flatMap(getAncestors)
    .find(ancestor => getStyle(ancestor).textOverflow === "ellipsis" || getStyle(ancestor).webkitLineClamp !== "none");
  return {
    element,
    glyphs: selected,
    containers,
    truncatingElement,
    kind: requireAllWords && !truncatingElement ? "all_words" : "any_word",
  };
}

// Returns the form for the start of the truncated text that contains the given form, or [] if it is not truncated.
function getTextStartForms({ truncatingElement }) {
  const startGlyphs = truncatingElement ? sampleGlyphs(truncatingElement, getGlyphs(truncatingElement)) : [];
  return startGlyphs.length ? [{ ...createTextForm(truncatingElement, startGlyphs, false), kind: "text_start" }] : [];
}

function createElementForm(element, kind) {
  const containers = getStyle(element).display === "contents" ? [...element.children] : [element];
  return { element, glyphs: [], containers: containers.length ? containers : [getBoxElement(element)], kind };
}

function getFieldFormKind(field, isReading) {
  if (field.matches("[type=checkbox], [type=radio], [type=range], [type=file], [type=color], [type=image]"))
    return "native";
  if (isReading && field.value) return "value";
  return field.matches("select") ? "native" : field.matches(":read-write") ? "field" : "shape";
}

// Returns the visual forms of `element`, or of the text `needle` in it. One visible form is sufficient.
function getVisualForms(element, needle, purpose) {
  if (element.matches(FIELD_SELECTOR)) {
    // A one-time-code input or an editor may paint its own UI under a transparent field.
    const isOverlay = purpose === "use" && getStyle(element).opacity < 0.02 && getOpacity(getParent(element)) > 0.5;
    const kind = isOverlay ? "native" : getFieldFormKind(element, needle !== null);
    const surfaces = kind === "value" ? [element] : getSurfaces(element);
    const usable = purpose === "use" || kind === "native" ? surfaces : surfaces.filter(surface => surface === element);
    return usable.flatMap(surface =>
      surface === element ? [createElementForm(surface, kind)] : getVisualForms(surface, null, "use"),
    );
  }
  const glyphs = getGlyphs(element),
    sampledGlyphs = sampleGlyphs(element, glyphs);
  const textForms = needle?.trim()
    ? findOccurrences(glyphs, needle).map(occurrence => createTextForm(element, occurrence, true))
    : [];
  const isControl = purpose === "use" || element.matches(CONTROL_SELECTOR);
  if (purpose === "read" && needle?.trim()) {
    const fields = getDescendants(element).filter(
      descendant =>
        descendant.matches(FIELD_SELECTOR) &&
        normalizeWhitespace(`${descendant.value} ${descendant.textContent}`)
          .toLowerCase()
          .includes(normalizeWhitespace(needle).toLowerCase()),
    );
    return [
      ...textForms,
      ...fields.map(field => createElementForm(field, "value")),
      ...textForms.slice(0, 1).flatMap(getTextStartForms),
    ];
  }
  if (!isControl && textForms.length && sampledGlyphs.length) return textForms;
  const hasGraphics = () =>
    getDescendants(element).some(descendant => descendant.matches(`${GRAPHIC_SELECTOR}, ${FIELD_SELECTOR}`));
  const isEditableArea = element.isContentEditable || element.matches("canvas");
  const shape = createElementForm(element, sampledGlyphs.length ? "shape" : isEditableArea ? "field" : "blank");
  if (!sampledGlyphs.length) return [shape];
  return [createTextForm(element, sampledGlyphs, false), ...(isControl || hasGraphics() ? [shape] : [])];
}

// Sets `visualForms` and returns their kinds. With `trustHitTest`, returns null if a form is opaque and on top, in
// which case no screenshot is needed.
api.prepareVisualForms = (index, needle, purpose, trustHitTest) => {
  visualForms = getVisualForms(matches[index], needle, purpose);
  const isOpaqueOnTop = ({ on_top, opacity }) => on_top && opacity > 0.5;
  return trustHitTest && visualForms.some((_, formIndex) => isOpaqueOnTop(measureForm(formIndex, 0, 0)))
    ? null
    : visualForms.map(({ kind }) => kind);
};

function getContentBox(field) {
  const { left, top, width, height } = field.getBoundingClientRect(),
    style = getStyle(field);
  const [x, y] = [parseFloat(style.paddingLeft) + field.clientLeft, field.clientTop + 3];
  return new DOMRect(left + x, top + y, Math.max(0, width - 2 * x), Math.max(0, height - 2 * y));
}

// Returns the viewport's box relative to the page's top left corner. The scroll origin depends on the writing mode.
function getViewportBox() {
  const { writingMode, direction } = getStyle(getBody()),
    { scrollWidth, scrollHeight } = document.scrollingElement ?? getBody();
  const isHorizontal = writingMode === "horizontal-tb",
    isReversed = (direction === "rtl") !== (writingMode === "sideways-lr");
  const [scrollsLeft, scrollsUp] = isHorizontal ? [isReversed, false] : [writingMode.endsWith("-rl"), isReversed];
  const [left, top] = [scrollsLeft * (scrollWidth - innerWidth), scrollsUp * (scrollHeight - innerHeight)];
  return [scrollX + left, scrollY + top, innerWidth, innerHeight];
}

// Scrolls the glyph at `glyphIndex` of a visual form into view, and returns the form's geometry.
function measureForm(formIndex, glyphIndex, attempt) {
  const { element, glyphs, containers, kind } = visualForms[formIndex];
  if (![element, ...glyphs.map(glyph => glyph.node)].every(node => node.isConnected))
    throw new Error("The measured element is no longer connected.");
  const container = glyphs.length ? getBoxElement(glyphs[glyphIndex].node) : element;
  const getTargetRect = () => (glyphs.length ? getGlyphRect(glyphs[glyphIndex]) : getBounds(element));
  const isTargetOnTop = () =>
    glyphs.length
      ? isOnTop(container, ...getCenter(getTargetRect()))
      : getSamplePoints(element).some(point => isOnTop(element, ...point));
  const shouldScroll = attempt > 0 || !isTargetOnTop();
  const scrolled = shouldScroll && scrollTowards(container, getTargetRect, SCROLL_ALIGNMENTS[attempt]);
  const toBox = ({ left, top, width, height }) => [left, top, width, height];
  return {
    scrolled,
    is_animating: containers
      .flatMap(getAncestors)
      .some(ancestor => ancestor.getAnimations().some(animation => animation.playState === "running")),
    on_top: isTargetOnTop(),
    in_viewport:
      getSamplePoints(element).length > 0 || glyphs.some(glyph => isInViewport(...getCenter(getGlyphRect(glyph)))),
    obstacle: formatElement(getElementAt(...getCenter(getTargetRect()))),
    opacity: Math.max(...containers.map(getOpacity)),
    box: toBox(kind === "value" ? getContentBox(element) : getBounds(element)),
    viewport: getViewportBox(),
    font_size: parseFloat(getStyle(container).fontSize),
    glyphs: glyphs.map(glyph => ({ box: toBox(getGlyphRect(glyph)), word_index: glyph.word_index, text: glyph.text })),
  };
}

api.measureForm = (...args) => (pauseAnimations(), measureForm(...args));

// Hides a visual form for the second screenshot. Children and pseudo-elements that overlay its glyphs stay visible.
api.hideForm = formIndex => {
  const { containers, glyphs } = visualForms[formIndex];
  for (const container of containers) {
    const layers = [
      [container, "::before"],
      [container, "::after"],
      ...[...container.children].map(child => [child, null]),
    ];
    const isAbsolute = layer => getComputedStyle(...layer).position === "absolute";
    // `visibility: hidden` removes focus and hover state, which the page could observe.
    if (glyphs.length && layers.some(isAbsolute) && !container.matches(":hover, :focus-within")) {
      const savedLayers = layers.map(layer => [...layer, getComputedStyle(...layer).visibility]);
      for (const [node, pseudo, visibility] of savedLayers)
        if (pseudo || !containers.includes(node)) overrideStyle(node, { visibility }, pseudo);
      overrideStyle(container, { visibility: "hidden" });
      if (getStyle(container).visibility === "hidden") continue;
    }
    overrideStyle(container, { opacity: 0 });
    // The page's own `!important` opacity takes precedence over an animation.
    if (getStyle(container).opacity > 0) overrideStyle(container, { filter: "opacity(0)", clipPath: "inset(50%)" });
  }
};

// Advances the infinite animations that affect a match by part of an iteration, because it may blink or be in a
// marquee. Returns whether there are any.
api.advanceInfiniteAnimations = index => {
  const infiniteAnimations = getAncestors(matches[index])
    .flatMap(ancestor => ancestor.getAnimations({ subtree: ancestor === matches[index] }))
    .filter(animation => animation.playState === "running" && getRemainingMs(animation) === Infinity);
  for (const animation of infiniteAnimations)
    animation.currentTime += animation.effect.getComputedTiming().duration * 0.19;
  return infiniteAnimations.length > 0;
};

// Returns the center of the innermost ancestor that clips the match, where a wheel handler might scroll by script,
// and the vertical distance to the match.
api.findWheelTarget = index => {
  const clipsContent = node =>
    node.scrollHeight > node.clientHeight + 1 && /hidden|clip/.test(getStyle(node).overflowY);
  const node = getAncestors(matches[index]).slice(1).find(clipsContent),
    point = node && getSamplePoints(node)[0];
  return point ? { point, distance: getCenter(getBounds(matches[index]))[1] - point[1] } : null;
};
