// Holds the draft of the open video, renders it, and saves each change.

import { requestJson } from "./api.js";
import { createButton, createElement, createToolbar, getElement, showMessage } from "./controls.js";
import { Player } from "./player.js";
import { createRegionForm } from "./region_form.js";
import { createTurnForm } from "./turn_form.js";

export class Editor {
  hasUnsavedChanges = false;
  #turnIndex = 0;
  #saving = null;

  constructor({ draft, frame_times, duration_s }) {
    this.draft = draft;
    this.videoPath = `/videos/${draft.video_id}`;
    this.player = new Player(draft.video_id, frame_times, duration_s);
    this.#renderForms();
    this.player.seekToFrame(0);
  }

  /** Runs `change`, which modifies the draft, then renders and saves the draft. */
  applyChange(change) {
    change();
    this.#renderForms();
    this.saveDraft().then(() => this.player.loadFrame());
  }

  /** Resolves when the current draft is stored, or when saving has failed and `hasUnsavedChanges` is still true. */
  saveDraft() {
    this.hasUnsavedChanges = true;
    this.#renderTimeline();
    this.#saving ??= this.#sendLatestDraft().finally(() => (this.#saving = null));
    return this.#saving;
  }

  async exportVideo() {
    await this.saveDraft();
    if (this.hasUnsavedChanges) return;
    showMessage("Exporting…");
    showMessage(`Exported ${this.draft.video_id} to ${await requestJson(`POST ${this.videoPath}/export`)}.`);
  }

  async #sendLatestDraft() {
    const status = getElement("save-status");
    status.textContent = "Saving…";
    try {
      let sentContent;
      const serializeContent = () => JSON.stringify([this.draft.regions, this.draft.turns]);
      while (sentContent !== serializeContent()) {
        sentContent = serializeContent();
        this.draft.revision = await requestJson("PUT /drafts", { body: this.draft });
      }
      this.hasUnsavedChanges = false;
      status.textContent = "Draft saved";
    } catch (error) {
      status.textContent = "Not saved";
      showMessage(error.message, true);
    }
  }

  #renderForms() {
    const { turns, subtask } = this.draft;
    this.#turnIndex = Math.max(0, Math.min(this.#turnIndex, turns.length - 1));
    const addTurn = () => (this.#turnIndex = turns.push({ asks: [], answers: [], images: [] }) - 1);
    const tabs = turns.map((_, index) =>
      createButton(`Turn ${index + 1}`, () => this.#selectTurn(index), { ariaPressed: index === this.#turnIndex }),
    );
    getElement("turns").replaceChildren(
      createToolbar(tabs, createButton("Add a turn", () => this.applyChange(addTurn))),
      turns.length ? createTurnForm(this, turns[this.#turnIndex]) : "",
    );
    getElement("regions").replaceChildren(subtask === "KVEM" ? createRegionForm(this) : "");
    this.#renderPreviewOptions();
    this.#renderTimeline();
  }

  #selectTurn(index) {
    this.#turnIndex = index;
    this.#renderForms();
    const { query_s, ask_start_s } = this.draft.turns[index];
    return this.player.seekToTime(query_s ?? ask_start_s ?? this.player.getTime());
  }

  #renderPreviewOptions() {
    const { source, regions, turns } = this.draft;
    const { clear_region_id, asks = [], demonstration } = turns[this.#turnIndex] ?? {};
    const previews = [
      regions.length && ["Occluded", { name: source, blur: true }],
      clear_region_id && ["Clear, after a correct ask", { name: source, blur: true, clear_region_id }],
      ["Source", { name: source }],
      demonstration && ["Demonstration", { name: demonstration }],
      ...asks.map(({ media }, index) => media && [`View of ask ${index + 1}`, { name: media }]),
    ].filter(Boolean);
    const select = getElement("preview");
    const selectedText = select.length > 1 && select.selectedOptions[0].text;
    select.replaceChildren(...previews.map(([text, query]) => new Option(text, JSON.stringify(query), false, text === selectedText)));
    select.hidden = previews.length === 1;
  }

  #renderTimeline() {
    const toPercent = (time) => `${(100 * time) / this.player.duration}%`;
    const spans = this.draft.turns.flatMap((turn, index) =>
      [
        ["waiting", turn.query_s, turn.ask_start_s],
        ["asking", turn.ask_start_s, turn.ask_end_s],
        ["answering", turn.answer_start_s, turn.answer_end_s],
      ]
        .filter(([, start, end]) => start != null && end > start)
        .map(([name, start, end]) =>
          createElement("span", {
            className: index === this.#turnIndex ? `${name} selected` : name,
            title: `Turn ${index + 1}: ${name}`,
            style: `left: ${toPercent(start)}; width: ${toPercent(end - start)}`,
          }),
        ),
    );
    getElement("timeline").replaceChildren(...spans);
  }
}
