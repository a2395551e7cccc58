// Lists the dataset's videos, and opens the one that the URL names. Opening another video loads the page again.

import { requestJson } from "./api.js";
import { createFileButton, getElement, runAction, showMessage } from "./controls.js";
import { Editor } from "./editor.js";

function navigateToVideo(videoId) {
  location.search = new URLSearchParams({ video: videoId });
}

async function addVideo(file) {
  showMessage(`Copying ${file.name}…`);
  const query = { subtask: getElement("subtask").value, name: file.name };
  navigateToVideo(await requestJson("POST /videos", { query, body: file }));
}

async function loadPage() {
  const videoList = Object.assign(getElement("video-list"), { hidden: true });
  const videoIds = await requestJson("GET /videos");
  const videoId = videoIds.find((id) => id === new URLSearchParams(location.search).get("video")) ?? videoIds[0];
  if (!videoId) return;
  videoList.append(...videoIds.map((id) => new Option(id, id, false, id === videoId)));
  Object.assign(videoList, { hidden: false, onchange: () => navigateToVideo(videoList.value) });
  const editor = new Editor(await requestJson(`GET /videos/${videoId}`));
  const exportButton = getElement("export");
  exportButton.onclick = () => runAction(exportButton, () => editor.exportVideo());
  window.onbeforeunload = (event) => void (editor.hasUnsavedChanges && event.preventDefault());
  getElement("subtask").value = editor.draft.subtask;
  getElement("empty").hidden = true;
  getElement("editor").hidden = exportButton.hidden = false;
}

getElement("add-video").append(createFileButton("Add a video", addVideo));
loadPage().catch((error) => showMessage(error.message, true));
