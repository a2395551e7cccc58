// Displays the frames that the server decodes, so that marks have the frame times that a rollout uses.

import { sendRequest } from "./api.js";
import { getElement, showMessage } from "./controls.js";

const clampValue = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

export class Player {
  frameIndex = 0;
  /** The rectangle that the user dragged, in fractions of the frame, or null. */
  selection = null;
  #canvas = getElement("frame");
  #slider = getElement("frame-slider");
  #bitmap = null;
  #regionBoxes = {};
  #loading = null;
  #isOutdated = false;
  #isPlaying = false;

  constructor(videoId, frameTimes, duration) {
    Object.assign(this, { videoId, frameTimes, duration });
    this.#slider.max = frameTimes.length - 1;
    this.#slider.oninput = () => this.seekToFrame(this.#slider.valueAsNumber);
    getElement("previous-frame").onclick = () => this.seekToFrame(this.frameIndex - 1);
    getElement("next-frame").onclick = () => this.seekToFrame(this.frameIndex + 1);
    getElement("play").onclick = () => this.#togglePlayback();
    getElement("preview").onchange = () => this.loadFrame();
    document.onkeydown = (event) => this.#handleKey(event);
    this.#canvas.onpointerdown = (event) => this.#startSelection(event);
  }

  /** Returns the time of the frame `offset` frames after the current one, or the duration if there is none. */
  getTime(offset = 0) {
    return this.frameTimes[this.frameIndex + offset] ?? this.duration;
  }

  /** Returns the selection in the current frame and clears it. Without a selection, returns null. */
  takeSelection() {
    const box = this.selection && { time_s: this.getTime(), ...this.selection };
    this.selection = null;
    this.#drawFrame();
    return box;
  }

  seekToTime(time) {
    return this.seekToFrame(this.frameTimes.findLastIndex((frameTime) => frameTime <= time + 1e-6));
  }

  seekToFrame(index) {
    this.#slider.value = this.frameIndex = clampValue(index, 0, this.frameTimes.length - 1);
    getElement("position").textContent = `${this.getTime().toFixed(3)} s, frame ${this.frameIndex}`;
    return this.loadFrame();
  }

  /** Loads the current frame. Only one request is in flight, so fast seeking skips frames. */
  loadFrame() {
    this.#isOutdated = true;
    this.#loading ??= this.#fetchLatestFrame().finally(() => (this.#loading = null));
    return this.#loading;
  }

  async #fetchLatestFrame() {
    this.#canvas.ariaBusy = "true";
    try {
      while (this.#isOutdated) {
        this.#isOutdated = false;
        const query = { time_s: this.getTime(), ...JSON.parse(getElement("preview").value) };
        const response = await sendRequest(`GET /videos/${this.videoId}/frame`, { query });
        this.#regionBoxes = JSON.parse(response.headers.get("X-Region-Boxes"));
        this.#bitmap = await createImageBitmap(await response.blob());
        this.#drawFrame();
      }
    } catch (error) {
      this.#isPlaying = false;
      showMessage(error.message, true);
    }
    this.#canvas.ariaBusy = "false";
  }

  #drawFrame() {
    if (!this.#bitmap) return;
    const width = (this.#canvas.width = 1280);
    const height = (this.#canvas.height = Math.round((width * this.#bitmap.height) / this.#bitmap.width));
    this.#canvas.style.setProperty("--aspect-ratio", width / height);
    const context = Object.assign(this.#canvas.getContext("2d"), { lineWidth: 3, font: "bold 26px sans-serif" });
    context.drawImage(this.#bitmap, 0, 0, width, height);
    for (const [label, box] of [...Object.entries(this.#regionBoxes), ["", this.selection]]) {
      if (!box) continue;
      const [x, y] = [box.left * width, box.top * height];
      context.strokeStyle = context.fillStyle = label ? "#ff9d00" : "#00c8ff";
      context.strokeRect(x, y, box.right * width - x, box.bottom * height - y);
      context.fillText(label, x + 6, y + 26);
    }
  }

  #startSelection(startEvent) {
    const bounds = this.#canvas.getBoundingClientRect();
    const getX = (event) => clampValue((event.clientX - bounds.left) / bounds.width, 0, 1);
    const getY = (event) => clampValue((event.clientY - bounds.top) / bounds.height, 0, 1);
    this.takeSelection();
    this.#canvas.setPointerCapture(startEvent.pointerId);
    this.#canvas.onlostpointercapture = () => (this.#canvas.onpointermove = null);
    this.#canvas.onpointermove = (event) => {
      const [left, right] = [getX(startEvent), getX(event)].sort((a, b) => a - b);
      const [top, bottom] = [getY(startEvent), getY(event)].sort((a, b) => a - b);
      this.selection = right > left && bottom > top ? { left, top, right, bottom } : null;
      this.#drawFrame();
    };
  }

  #handleKey(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || event.altKey || event.target.matches("input:not([type=range], [type=file]), textarea, select")) return;
    event.preventDefault();
    if (event.shiftKey) this.seekToTime(Math.max(this.getTime() + direction, direction > 0 ? this.getTime(1) : 0));
    else this.seekToFrame(this.frameIndex + direction);
  }

  async #togglePlayback() {
    this.#isPlaying = !this.#isPlaying;
    let [time, frameIndex, previousTimestamp] = [this.getTime(), this.frameIndex, performance.now()];
    while (this.#isPlaying && time < this.duration) {
      getElement("play").textContent = "Pause";
      const timestamp = await new Promise(requestAnimationFrame);
      if (this.frameIndex !== frameIndex) time = this.getTime(); // The user moved to another frame.
      time += Math.max(0, timestamp - previousTimestamp) / 1000;
      previousTimestamp = timestamp;
      const loading = this.#isPlaying && time >= this.getTime(1) && this.seekToTime(time);
      frameIndex = this.frameIndex;
      await loading;
    }
    this.#isPlaying = false;
    getElement("play").textContent = "Play";
  }
}
