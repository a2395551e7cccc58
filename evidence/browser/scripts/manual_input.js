// Page-side support for `manual_input.py`: checks that typing reaches a field, and finds what opens a file input.

const MAX_CLICK_CANDIDATES = 60;
const getFieldText = field => field.value ?? field.innerText;
const getTextOutside = field =>
  getTextNodes(getBody())
    .filter(node => node && !field.contains(node))
    .map(node => node.data)
    .join();

let typingState, openerSearch;

api.startTypingCheck = () => {
  const field = getFocusedElement();
  const state = (typingState = {
    field,
    initialText: getFieldText(field),
    outsideText: getTextOutside(field),
    hasInputEvent: false,
  });
  addEventListener("input", () => (state.hasInputEvent = true), { capture: true, once: true });
};

// Returns null if the document was replaced after `startTypingCheck`.
api.getTypingResult = () => {
  if (!typingState) return null;
  const { field, initialText, hasInputEvent } = typingState,
    text = getFieldText(field);
  const isEmpty = field === getFocusedElement() && field.maxLength !== 1 && (text === initialText || text.length < 2);
  // A paste-only field stays empty but forwards its input, which changes the text elsewhere on the page.
  return { text, is_input_ignored: isEmpty && (!hasInputEvent || getTextOutside(field) === typingState.outsideText) };
};

api.startOpenerSearch = index => {
  openerSearch = { input: getControl(matches[index]), pending: new Set(), clicked: new Set() };
};

function acceptsFileDrop(element) {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([], "file"));
  const options = { dataTransfer, bubbles: true, cancelable: true, composed: true };
  return !element.dispatchEvent(new DragEvent("dragover", options));
}

// Any element can have a click listener, so the candidates include every text or leaf element besides the controls.
function findClickCandidates() {
  const linksToOtherPage = element =>
    element.matches("a[href]:not([href^='javascript:'], [onclick])") && element.pathname !== location.pathname;
  const isDataEntryField = element =>
    element.matches(`${FIELD_SELECTOR}, option`) && !/^(button|submit|image|file|checkbox|radio)$/.test(element.type);
  const hasText = element =>
    [...getChildren(element)].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim());
  const isInControl = element =>
    getAncestors(element)
      .slice(1)
      .some(ancestor => ancestor.matches("button, a[href], svg"));
  return getDescendants(getBody()).filter(
    element =>
      isDisplayed(element) &&
      !linksToOtherPage(element) &&
      !isInControl(element) &&
      (!isDataEntryField(element) || element.readOnly) &&
      (isClickable(element) ||
        element.matches("svg, label") ||
        hasText(element) ||
        ![...element.children].some(isDisplayed)),
  );
}

// Returns the next point to click, nearest to the file input first, and sets `matches` to its element. When no
// candidate is left, returns "none" if all were clicked and none accepts a file drop, and otherwise "inconclusive".
api.getNextClickCandidate = () => {
  if (!openerSearch?.input.isConnected || openerSearch.clicked.size >= MAX_CLICK_CANDIDATES) return "inconclusive";
  const { input, pending, clicked } = openerSearch,
    inputAncestors = getAncestors(input);
  const getDistance = candidate =>
    candidate.control === input
      ? 0
      : inputAncestors.indexOf(getAncestors(candidate).find(node => inputAncestors.includes(node))) +
        (isClickable(candidate) ? 0 : inputAncestors.length);
  const sortByDistance = candidates =>
    candidates
      .map(candidate => [candidate, getDistance(candidate)])
      .sort((a, b) => a[1] - b[1])
      .map(([candidate]) => candidate);
  const newCandidates = findClickCandidates().filter(candidate => !clicked.has(candidate) && !pending.has(candidate));
  openerSearch.isInconclusive ||= newCandidates.length > MAX_CLICK_CANDIDATES || newCandidates.some(acceptsFileDrop);
  for (const candidate of sortByDistance(newCandidates).slice(0, MAX_CLICK_CANDIDATES))
    if (!findClickPoint(candidate, null, false).obstacle) pending.add(candidate);
  for (const candidate of sortByDistance([...pending].filter(candidate => candidate.isConnected))) {
    const { point, obstacle } = findClickPoint(candidate, null, false);
    if (obstacle) continue;
    pending.delete(candidate);
    clicked.add(candidate);
    matches = [candidate];
    return point;
  }
  return pending.size || openerSearch.isInconclusive ? "inconclusive" : "none";
};
