// Shows the frames of an app that runs in the service's sandbox, and sends it the reviewer's input.

import { csrfToken } from "./forms.js";

const MAX_FILE_BYTES = 10 * 2 ** 20;
const BUTTON_NAMES = ["left", "middle", "right"];

const panel = document.getElementById("app");
const findElement = (name) => panel.querySelector(`[data-part=${name}]`);
const [canvas, keyboardTarget, log, dropdown] = ["screen", "keyboard", "log", "options"].map(findElement);
const pressedKeys = new Map();
let socket = null;
let pointerPosition = { x: 0, y: 0 };
let lastPress = { time: 0, count: 0 };

function sendInput(type, fields = {}) {
  if (panel.dataset.state === "ready") socket.send(JSON.stringify({ type, ...fields }));
}

function setState(state, text) {
  panel.dataset.state = state;
  findElement("status").textContent = text;
  findElement("controls").disabled = state !== "ready";
}

function appendLogEntry(content) {
  log.appendChild(document.createElement("li")).append(content);
  log.scrollTop = log.scrollHeight;
}

async function drawFrame(blob) {
  const bitmap = await createImageBitmap(blob);
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
}

function sendDialogResponse() {
  const response = findElement("dialog").value;
  const answerField = findElement("answer");
  answerField.hidden = response !== "answer";
  sendInput("dialog", { response: response === "answer" ? { answer: answerField.value } : response });
}

const EVENT_HANDLERS = {
  log: ({ text }) => appendLogEntry(text),
  url: ({ text }) => (findElement("url").textContent = text),
  ended: ({ text }) => setState("ended", text),
  file_chooser: () => (findElement("chooser").hidden = false),
  ready() {
    setState("ready", "Running. Click the app to use it.");
    sendDialogResponse();
  },
  options({ options }) {
    dropdown.replaceChildren(
      ...options.map(({ label, selected, disabled }, index) => {
        const button = Object.assign(document.createElement("button"), { textContent: label, disabled });
        button.ariaCurrent = selected;
        button.addEventListener("click", () => sendInput("option", { index }));
        return button;
      }),
    );
    dropdown.style.left = `min(${(100 * pointerPosition.x) / canvas.width}%, 100% - 180px)`;
    dropdown.style.top = `${(100 * pointerPosition.y) / canvas.height}%`;
    dropdown.hidden = false;
  },
  download({ name, content }) {
    // A data URL has an opaque origin. A blob URL would have the service's.
    const href = `data:application/octet-stream;base64,${content}`;
    appendLogEntry(Object.assign(document.createElement("a"), { href, download: name, textContent: `Save ${name}` }));
  },
};

function startSession(query) {
  if (socket) Object.assign(socket, { onmessage: null, onclose: null }).close();
  log.replaceChildren();
  findElement("chooser").hidden = dropdown.hidden = true;
  findElement("viewport").selectedIndex = 0;
  findElement("session").hidden = false;
  setState("starting", query ? "Replaying…" : "Starting the app…");
  socket = new WebSocket(`${location.origin.replace("http", "ws")}${panel.dataset.path}${query}`, [csrfToken]);
  let drawing = Promise.resolve();
  socket.onmessage = ({ data }) => {
    if (data instanceof Blob) drawing = drawing.then(() => drawFrame(data));
    else EVENT_HANDLERS[(data = JSON.parse(data)).type](data);
  };
  socket.onclose = () => {
    if (panel.dataset.state !== "ended") setState("ended", "The connection to the app was lost. Start it again.");
  };
}

function sendPointerInput(type, event, fields = {}) {
  const box = canvas.getBoundingClientRect();
  const scale = canvas.width / box.width;
  pointerPosition = { x: (event.clientX - box.left) * scale, y: (event.clientY - box.top) * scale };
  sendInput(type, { ...pointerPosition, button: BUTTON_NAMES[event.button], ...fields });
}

for (const button of panel.querySelectorAll("[data-query]")) {
  button.addEventListener("click", () => startSession(button.dataset.query));
}
for (const button of panel.querySelectorAll("[data-input]")) {
  button.addEventListener("click", () => sendInput(button.dataset.input));
}
findElement("viewport").addEventListener("change", ({ target }) => {
  const [width, height] = target.value.split("x").map(Number);
  sendInput("viewport", { viewport: { width, height } });
});
findElement("dialog").addEventListener("change", sendDialogResponse);
findElement("answer").addEventListener("input", sendDialogResponse);
findElement("chooser").addEventListener("change", ({ target, currentTarget }) => {
  const [file] = target.files;
  if (file.size > MAX_FILE_BYTES) return appendLogEntry(`${file.name} is larger than the limit of 10 MB.`);
  const reader = new FileReader();
  reader.onload = () => sendInput("file", { name: file.name, media_type: file.type, content: reader.result.split(",").pop() });
  reader.readAsDataURL(file);
  currentTarget.hidden = true;
  target.value = "";
});
dropdown.addEventListener("click", () => (dropdown.hidden = true));

canvas.addEventListener("pointerdown", (event) => {
  dropdown.hidden = true;
  canvas.setPointerCapture(event.pointerId);
  const isRepeated = event.timeStamp - lastPress.time < 400 && Math.hypot(event.x - lastPress.x, event.y - lastPress.y) < 5;
  lastPress = { time: event.timeStamp, x: event.x, y: event.y, count: isRepeated ? Math.min(lastPress.count + 1, 3) : 1 };
  sendPointerInput("down", event, { click_count: lastPress.count });
});
canvas.addEventListener("pointerup", (event) => sendPointerInput("up", event, { click_count: lastPress.count }));
canvas.addEventListener("pointermove", (event) => {
  if (event.pointerType !== "touch") sendPointerInput("move", event);
  else sendPointerInput("wheel", event, { delta_y: -event.movementY * (canvas.width / canvas.clientWidth) });
});
canvas.addEventListener("mousedown", (event) => {
  event.preventDefault();
  keyboardTarget.focus({ preventScroll: true });
});
canvas.addEventListener("contextmenu", (event) => event.preventDefault());
canvas.addEventListener("wheel", (event) => {
  if (document.activeElement !== keyboardTarget) return;
  event.preventDefault();
  sendPointerInput("wheel", event, { delta_x: event.deltaX, delta_y: event.deltaY });
});

// Named keys and ASCII characters are sent as key events. Other characters arrive in an `input` event.
keyboardTarget.addEventListener("keydown", (event) => {
  event.stopPropagation();
  if (event.key === "Escape" && event.shiftKey) return keyboardTarget.blur();
  if (event.isComposing || !/^[ -~]+$/.test(event.key) || ["Dead", "Unidentified", "Process"].includes(event.key)) return;
  event.preventDefault();
  const value = event.key === "Meta" ? "Control" : event.key; // The app runs on Linux.
  pressedKeys.set(event.code, value);
  sendInput("keydown", { value });
});
keyboardTarget.addEventListener("keyup", ({ code }) => {
  if (pressedKeys.has(code)) sendInput("keyup", { value: pressedKeys.get(code) });
  pressedKeys.delete(code);
});
keyboardTarget.addEventListener("blur", () => {
  pressedKeys.forEach((value) => sendInput("keyup", { value }));
  pressedKeys.clear();
});
for (const eventName of ["input", "compositionend"]) {
  keyboardTarget.addEventListener(eventName, ({ isComposing }) => {
    if (isComposing || !keyboardTarget.value) return;
    sendInput("text", { value: keyboardTarget.value });
    keyboardTarget.value = "";
  });
}
