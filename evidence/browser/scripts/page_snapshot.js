// Page-level queries: the page's content and storage, and whether its controls are still usable.

const MAX_CONTROLS = 300;
const MAX_MODAL_BUTTONS = 8;
const hashText = text => {
  let value = 0;
  for (let index = 0; index < text.length; index++) value = (Math.imul(value, 31) + text.charCodeAt(index)) | 0;
  return value;
};

function serializeStorage() {
  try {
    return JSON.stringify([
      Object.entries(localStorage).sort(),
      Object.entries(sessionStorage).sort(),
      document.cookie,
    ]);
  } catch {
    return ""; // An error page has no storage.
  }
}

const isClickable = element =>
  element.matches(CONTROL_SELECTOR) ||
  (getStyle(element).cursor === "pointer" && getStyle(getParent(element) ?? element).cursor !== "pointer");
const findControls = () =>
  getDescendants(getBody()).filter(element => element !== getBody() && isClickable(element) && isDisplayed(element));
const isRouteLink = link =>
  link.matches("a[href]") &&
  link.origin === location.origin &&
  !link.download &&
  link.href !== location.href &&
  (link.pathname + link.search !== location.pathname + location.search || /^#[/!]/.test(link.hash));

api.captureSnapshot = () => {
  const elements = getDescendants(getBody()),
    controls = findControls();
  const values = elements.filter(field => field.matches(FIELD_SELECTOR)).map(field => [field.value, field.checked]);
  const tabs = controls.filter(control => control.matches("[role=tab]"));
  const getName = element => element && getTextLines(element).join(" ");
  return {
    url: location.href,
    title: document.title,
    status: performance.getEntriesByType("navigation")[0]?.responseStatus ?? 200,
    lines: getBody() ? getTextLines(getBody()) : [],
    control_count: controls.filter(control => !control.matches("a[href]")).length,
    graphic_count: elements.filter(element => element.matches(GRAPHIC_SELECTOR) && isDisplayed(element)).length,
    dom_hash: hashText(document.documentElement?.outerHTML + JSON.stringify(values)),
    storage_hash: hashText(serializeStorage()),
    links: elements
      .filter(isRouteLink)
      .slice(0, 200)
      .map(link => ({
        href: link.getAttribute("href"),
        route: link.href.slice(location.origin.length),
        is_displayed: isDisplayed(link),
      })),
    tabs: [true, false]
      .map(isSelected => getName(tabs.find(tab => (tab.ariaSelected === "true") === isSelected)))
      .filter(Boolean),
  };
};

// Returns whether `control` would be visible without overlays: not transparent, collapsed or for screen readers only.
function isPresentedToUser(control) {
  scrollTowards(control, () => getBounds(control), 0.5);
  const bounds = getBounds(control),
    [x, y] = getCenter(bounds);
  const containsCenter = ({ left, top, right, bottom }) => x > left && x < right && y > top && y < bottom;
  const clippingAncestors = getAncestors(control)
    .slice(1, -2)
    .filter(ancestor => getStyle(ancestor).overflow !== "visible");
  return (
    getOpacity(control) > 0.05 &&
    Math.min(bounds.width, bounds.height) > 2 &&
    isInViewport(x, y) &&
    clippingAncestors.every(ancestor => containsCenter(ancestor.getBoundingClientRect()))
  );
}

// Returns the reason why no control is usable, or null if any control is usable or none is presented to the user.
// `is_total` is false if the controls are disabled or under an in-page panel with text, which may be intentional.
api.detectLock = () => {
  const controls = findControls(),
    enabled = controls.filter(control => !isDisabled(control));
  if (enabled.some(control => getSamplePoints(control).some(point => isClickTarget(control, ...point)))) return null;
  if (enabled.slice(0, MAX_CONTROLS).some(control => !findClickPoint(control, null, false).obstacle)) return null;
  const presented = [...enabled.slice(0, MAX_CONTROLS), ...controls.slice(0, MAX_CONTROLS)].find(isPresentedToUser);
  if (!presented) return null;
  if (isDisabled(presented)) return { reason: "every control is disabled", is_total: false };
  const obstacle = getElementAt(...getCenter(getBounds(presented)));
  const layer = getAncestors(obstacle).findLast(ancestor => !getAncestors(presented).includes(ancestor));
  const isPanel = layer && getStyle(layer).position !== "fixed" && getTextLines(layer).length > 0;
  return { reason: `every click lands on ${formatElement(obstacle)}`, is_total: !isPanel };
};

// Returns whether the only usable controls are at most MAX_MODAL_BUTTONS buttons on a fixed layer that blocks the rest.
api.hasBlockingModal = () => {
  const enabled = findControls().filter(control => !isDisabled(control));
  const usable = enabled.filter(control => getSamplePoints(control).some(point => isClickTarget(control, ...point)));
  const layer = getAncestors(usable[0]).findLast(ancestor => getStyle(ancestor).position === "fixed");
  if (!layer) return false;
  const isInLayer = element => getAncestors(element).includes(layer),
    layerControls = enabled.filter(isInLayer);
  const otherControls = enabled.filter(control => !isInLayer(control)).slice(0, MAX_CONTROLS);
  return (
    usable.every(isInLayer) &&
    layerControls.length <= MAX_MODAL_BUTTONS &&
    !layerControls.some(control => control.matches(`${FIELD_SELECTOR}, a[href]`)) &&
    otherControls.every(control => findClickPoint(control, null, false).obstacle) &&
    otherControls.some(isPresentedToUser)
  );
};

// Sets `matches` to a sample of the controls and text elements that pass a hit test, and returns the sample's size.
// Returns 0 if no control passes.
api.matchExposedElements = () => {
  const isExposed = element => getOpacity(element) > 0.5 && !findClickPoint(element, null, false).obstacle;
  const sampleBothEnds = (elements, maxCount) =>
    [elements, elements.toReversed()].flatMap(ordered =>
      ordered.slice(0, MAX_CONTROLS).values().filter(isExposed).take(maxCount).toArray(),
    );
  const controls = findControls(),
    isOnClickThroughLayer = element => getAncestors(element).some(node => getStyle(node).pointerEvents === "none");
  const usable = [...sampleBothEnds(controls.filter(isOnClickThroughLayer), 1), ...sampleBothEnds(controls, 2)];
  const textParents = getTextNodes(getBody())
    .filter(node => node?.data.trim())
    .map(getParent);
  matches = usable.length ? [...new Set([...usable, ...sampleBothEnds(textParents, 1)])] : [];
  return matches.length;
};

// Returns the points where a click might dismiss an overlay. With `isClickThrough`, hit tests cannot find the
// overlay's elements, so only the viewport's center and corner are returned.
api.getDismissPoints = isClickThrough => {
  const topElements = getDescendants(getBody())
    .filter(element => !isClickThrough && !element.childElementCount && isDisplayed(element))
    .map(element => [element, getCenter(getBounds(element))])
    .filter(([element, point]) => isOnTop(element, ...point));
  const buttons = isClickThrough
    ? []
    : findControls().flatMap(control =>
        getSamplePoints(control)
          .filter(point => isClickTarget(control, ...point))
          .slice(0, 1),
      );
  return [...buttons, [innerWidth / 2, innerHeight / 2], [5, 5], ...topElements.slice(-12).map(([, point]) => point)];
};

function buildSelector(element) {
  const root = element.getRootNode(),
    parts = [];
  const attributes = ["id", "data-testid", "name", "type", "href"]
    .filter(name => element.hasAttribute(name))
    .map(name => `${element.localName}[${name}=${JSON.stringify(element.getAttribute(name))}]`);
  const classes = [...element.classList].map(name => `${element.localName}.${CSS.escape(name)}`);
  const isUnique = selector => selector.length < 120 && root.querySelectorAll(selector).length === 1;
  for (let node = element; node && !isUnique(parts.join(" > ") || ":not(*)"); node = node.parentElement) {
    const sameTagSiblings = [...node.parentNode.children].filter(sibling => sibling.localName === node.localName);
    parts.unshift(
      CSS.escape(node.localName) +
        (sameTagSiblings.length > 1 ? `:nth-of-type(${sameTagSiblings.indexOf(node) + 1})` : ""),
    );
  }
  const localSelector = [...attributes, ...classes].find(isUnique) ?? parts.join(" > ");
  return root.host ? `${buildSelector(root.host)} ${localSelector}` : localSelector;
}

// Returns the controls that cannot be located by role and name, label or placeholder.
api.findUnnamedControls = () =>
  findControls()
    .filter(control => {
      const hasName = ["aria-label", "aria-labelledby", "title", "placeholder"].some(name =>
        control.getAttribute(name),
      );
      return !(hasName || control.labels?.length || getTextLines(control).length || control.querySelector("img[alt]"));
    })
    .map(control => {
      const icon = control.querySelector("svg, i, img")?.getAttribute("class")?.slice(0, 50);
      const nearbyText =
        getAncestors(control)
          .slice(1, 5)
          .map(ancestor => getTextLines(ancestor).join(" "))
          .find(Boolean) ?? "";
      return {
        css: buildSelector(control),
        kind: describeElement(control).kind,
        icon: icon ?? null,
        nearby_text: nearbyText.slice(0, 60),
      };
    });

api.getResourceHints = () =>
  [...document.querySelectorAll("link[rel~=dns-prefetch], link[rel~=preconnect]")].map(link => link.href);

api.getHtml = () => {
  const shadowRoots = getDescendants(getBody())
    .map(element => element.shadowRoot)
    .filter(Boolean);
  return document.documentElement.getHTML({ shadowRoots });
};

// Scrolls the main scroll container to `top`, and returns its visible height and its total height.
api.scrollPage = top => {
  const getOverflowHeight = node => node.scrollHeight - node.clientHeight;
  const panes = getDescendants(getBody()).filter(
    element =>
      getOverflowHeight(element) > 0 &&
      element.clientHeight > innerHeight / 2 &&
      element.clientWidth > innerWidth / 3 &&
      getScrollContainers(element)[0].node === element,
  );
  const pane = [document.scrollingElement ?? getBody(), ...panes].reduce((a, b) =>
    getOverflowHeight(b) > getOverflowHeight(a) ? b : a,
  );
  pane.scrollTo({ top, behavior: "instant" });
  return [pane.clientHeight, pane.scrollHeight];
};
