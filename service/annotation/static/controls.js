// Builders of form controls. Text is only ever inserted as text nodes.

export const getElement = (id) => document.getElementById(id);

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function showMessage(text, isError = false) {
  const output = Object.assign(getElement("message"), { textContent: text, hidden: !text });
  output.classList.toggle("failed", isError);
  output.onclick = () => showMessage("");
}

/** Runs `action` with `control` disabled, and displays its error. */
export async function runAction(control, action) {
  showMessage("");
  control.disabled = true;
  try {
    await action();
  } catch (error) {
    showMessage(error.message, true);
  } finally {
    control.disabled = false;
  }
}

export function createButton(text, action, properties = {}) {
  const button = createElement("button", { onclick: () => runAction(button, action), ...properties }, text);
  return button;
}

export function createLinkButton(text, action, ariaLabel = text) {
  return createButton(text, action, { className: "link", ariaLabel });
}

export function createFileButton(text, handleFile) {
  const input = createElement("input", { type: "file" });
  input.onchange = () => runAction(input, () => handleFile(input.files[0])).then(() => (input.value = ""));
  return createElement("label", { className: "button" }, text, input);
}

export const createToolbar = (...children) => createElement("div", { className: "toolbar" }, ...children);

export function createGroup(title, ...children) {
  return createElement("fieldset", {}, createElement("legend", {}, title), ...children);
}

/** Returns a row that sets `target[key]` to a time. An end time includes the current frame, so it is the next one's. */
export function createTimeControl(editor, target, key, name) {
  const isEnd = key.endsWith("end_s");
  const input = createElement("input", { type: "number", min: 0, step: "any", value: target[key] ?? "", ariaLabel: name });
  input.oninput = () => {
    target[key] = input.value === "" ? null : Math.max(0, input.valueAsNumber);
    editor.saveDraft();
  };
  const markFrame = () => editor.applyChange(() => (target[key] = editor.player.getTime(isEnd ? 1 : 0)));
  return createToolbar(
    createElement("span", { className: "mark-name" }, name),
    input,
    createButton(isEnd ? "After this frame" : "At this frame", markFrame, { ariaLabel: `Mark ${name}` }),
    createLinkButton("Show", () => editor.player.seekToTime((target[key] ?? 0) - (isEnd ? 1e-4 : 0)), `Show ${name}`),
  );
}
