// The list of a KVEM video's blurred regions.

import { createButton, createElement, createGroup, createLinkButton, createTimeControl, createToolbar } from "./controls.js";

export function createRegionForm(editor) {
  const { regions } = editor.draft;
  const addRegion = () => {
    const region_id = Math.max(0, ...regions.map((region) => region.region_id)) + 1;
    regions.push({ region_id, keyframes: [takeRequiredSelection(editor)] });
  };
  return createElement(
    "div",
    { className: "card" },
    createToolbar(createButton("Blur the selection", () => editor.applyChange(addRegion))),
    regions.map((region) => createRegionGroup(editor, region)),
  );
}

function createRegionGroup(editor, region) {
  const addKeyframe = () => {
    const box = takeRequiredSelection(editor);
    region.keyframes = [...region.keyframes.filter(({ time_s }) => time_s !== box.time_s), box];
  };
  const removeRegion = () => {
    editor.draft.regions.splice(editor.draft.regions.indexOf(region), 1);
    for (const turn of editor.draft.turns) if (turn.clear_region_id === region.region_id) turn.clear_region_id = null;
  };
  return createGroup(
    `Region ${region.region_id}`,
    createToolbar(
      createButton("Move to the selection at this frame", () => editor.applyChange(addKeyframe)),
      region.keyframes
        .toSorted((a, b) => a.time_s - b.time_s)
        .map(({ time_s }) => createLinkButton(`${time_s.toFixed(2)} s`, () => editor.player.seekToTime(time_s))),
      createLinkButton("Remove", () => editor.applyChange(removeRegion)),
    ),
    createElement(
      "details",
      { open: region.start_s != null || region.end_s != null },
      createElement("summary", {}, "Blur only part of the video"),
      createTimeControl(editor, region, "start_s", "Blur start"),
      createTimeControl(editor, region, "end_s", "Blur end"),
    ),
  );
}

function takeRequiredSelection(editor) {
  const box = editor.player.takeSelection();
  if (!box) throw new Error("Drag on the frame to select a region first.");
  return box;
}
