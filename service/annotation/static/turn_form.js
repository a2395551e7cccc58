// The form for one turn: its question, windows, evidence and options.

import { requestJson, sendRequest } from "./api.js";
import {
  createButton,
  createElement,
  createFileButton,
  createGroup,
  createLinkButton,
  createTimeControl,
  createToolbar,
  showMessage,
} from "./controls.js";

const TYPE_ONE_SUBTASKS = document.querySelector("meta[name=type-one-subtasks]").content.split(" ");
const MARK_NAMES = {
  query_s: "Query",
  ask_start_s: "Ask start",
  ask_end_s: "Ask end",
  answer_start_s: "Answer start",
  answer_end_s: "Answer end",
};

export function createTurnForm(editor, turn) {
  const { subtask } = editor.draft;
  const marks = Object.entries(MARK_NAMES).slice(0, TYPE_ONE_SUBTASKS.includes(subtask) ? 3 : 5);
  return createElement(
    "div",
    { className: "card" },
    createTextField(editor, turn, "question", "Question"),
    createGroup("Windows, in seconds", marks.map(([key, name]) => createTimeControl(editor, turn, key, name))),
    subtask === "UPC" && createTextField(editor, turn, "preference", "Outdated preference on record"),
    subtask === "KVEM" && createRegionSelect(editor, turn),
    !["KVEM", "VIM"].includes(subtask) && createTextField(editor, turn, "reply", "Reply to a correct ask"),
    subtask === "AUQ" && createTextField(editor, turn, "reminder", "Reminder, which is the exact answer"),
    subtask === "ICM" && createDefinitionImages(editor, turn),
    subtask === "PACM" && createGroup("Demonstration", createToolbar(createVideoControls(editor, turn, "demonstration"))),
    createOptionList(editor, turn.asks, "Ask"),
    subtask !== "AUQ" && createOptionList(editor, turn.answers, "Answer"),
    createToolbar(
      createButton("Draft options with the model", () => draftOptions(editor, turn)),
      createLinkButton("Remove this turn", () => confirm("Remove this turn?") && removeItem(editor, editor.draft.turns, turn)),
    ),
  );
}

function removeItem(editor, items, item) {
  editor.applyChange(() => items.splice(items.indexOf(item), 1));
}

function createTextInput(editor, target, key, properties = {}) {
  const input = createElement("input", { type: "text", value: target[key] ?? "", maxLength: 10_000, ...properties });
  input.oninput = () => {
    target[key] = input.value;
    editor.saveDraft();
  };
  return input;
}

function createTextField(editor, target, key, label) {
  return createElement("label", {}, label, createTextInput(editor, target, key));
}

function createRegionSelect(editor, turn) {
  const options = editor.draft.regions.map(({ region_id }) => new Option(`Region ${region_id}`, region_id));
  const select = createElement("select", {}, new Option("Choose a blurred region", ""), options);
  select.value = turn.clear_region_id ?? "";
  select.onchange = () => editor.applyChange(() => (turn.clear_region_id = Number(select.value) || null));
  return createElement("label", {}, "A correct ask reveals", select);
}

function uploadMedia(editor, kind, file) {
  return requestJson(`POST ${editor.videoPath}/media`, { query: { kind, name: file.name }, body: file });
}

function createVideoControls(editor, target, key) {
  const setVideo = async (file) => {
    const name = await uploadMedia(editor, "video", file);
    editor.applyChange(() => (target[key] = name));
  };
  return [
    target[key] && createElement("span", { className: "badge done" }, "video added"),
    createFileButton(target[key] ? "Replace video" : "Add video file", setVideo),
  ];
}

/** Returns buttons that store an image from the current frame or from a file, and pass its name to `setImage`. */
function createImageButtons(editor, setImage) {
  const applyImage = (name) => editor.applyChange(() => setImage(name));
  const cropFrame = async () => {
    const wholeFrame = { time_s: editor.player.getTime(), left: 0, top: 0, right: 1, bottom: 1 };
    applyImage(await requestJson(`POST ${editor.videoPath}/crops`, { body: editor.player.takeSelection() ?? wholeFrame }));
  };
  return [
    createButton("Use selection", cropFrame, { title: "Without a selection, the whole frame is used." }),
    createFileButton("Image file", async (file) => applyImage(await uploadMedia(editor, "image", file))),
  ];
}

function createThumbnail(editor, name) {
  const canvas = createElement("canvas", { className: "thumbnail", role: "img", ariaLabel: name });
  sendRequest(`GET ${editor.videoPath}/images/${name}`)
    .then(async (response) => {
      const bitmap = await createImageBitmap(await response.blob());
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height }).getContext("2d").drawImage(bitmap, 0, 0);
    })
    .catch((error) => showMessage(error.message, true));
  return canvas;
}

function createDefinitionImages(editor, turn) {
  const thumbnails = turn.images.flatMap((name) => [
    createThumbnail(editor, name),
    createLinkButton("Remove", () => removeItem(editor, turn.images, name)),
  ]);
  return createGroup("Definition images", createToolbar(thumbnails, createImageButtons(editor, (name) => turn.images.push(name))));
}

function createOptionList(editor, options, kind) {
  const addOption = () => editor.applyChange(() => options.push({ text: "", is_correct: !options.length }));
  return createGroup(
    `${kind} options`,
    options.map((option, index) => createOptionRow(editor, options, option, kind, `${kind} ${index + 1}`)),
    createToolbar(createLinkButton(`Add an ${kind.toLowerCase()} option`, addOption)),
  );
}

function createOptionRow(editor, options, option, kind, name) {
  const { subtask } = editor.draft;
  const checkbox = createElement("input", { type: "checkbox", checked: option.is_correct, ariaLabel: `${name} is correct` });
  checkbox.onchange = () => editor.applyChange(() => (option.is_correct = checkbox.checked));
  const isUnconfirmed = option.drafted_by && !option.is_confirmed;
  const hasImage = kind === "Answer" && ["UPM", "UPC"].includes(subtask);
  const row = createToolbar(
    createTextInput(editor, option, "text", { ariaLabel: name }),
    createElement("label", { className: "checkbox" }, checkbox, "Correct"),
    kind === "Ask" && subtask === "VIM" && option.is_correct && createVideoControls(editor, option, "media"),
    hasImage && option.media && createThumbnail(editor, option.media),
    hasImage && createImageButtons(editor, (imageName) => (option.media = imageName)),
    isUnconfirmed && createButton("Confirm", () => editor.applyChange(() => (option.is_confirmed = true))),
    createLinkButton("Remove", () => removeItem(editor, options, option), `Remove ${name}`),
  );
  row.classList.toggle("unconfirmed", Boolean(isUnconfirmed));
  return row;
}

async function draftOptions(editor, turn) {
  await editor.saveDraft();
  const proposals = await requestJson(`POST ${editor.videoPath}/options`, { body: turn });
  editor.applyChange(() => {
    for (const key of ["asks", "answers"]) turn[key] = [...turn[key].filter(({ text, media }) => text || media), ...proposals[key]];
  });
  if (!proposals.asks.length && !proposals.answers.length) showMessage("The model proposed no new options.");
}
