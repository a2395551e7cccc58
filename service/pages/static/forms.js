// Submits forms to the API, and updates the display of unfinished runs.

export const csrfToken = document.querySelector("meta[name=csrf]").content;

/** Calls `route` ("METHOD /path"). Resolves to the response's JSON, or null. Rejects with the problem's `detail`. */
export async function callApi(route, body, headers = {}) {
  const [method, path] = route.split(" ");
  if (body && !(body instanceof FormData)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  const response = await fetch(path, { method, body, headers: { "X-CSRF-Token": csrfToken, ...headers } }).catch(() => {
    throw new Error("The service cannot be reached. Check your connection and try again.");
  });
  const responseBody = await response.json().catch(() => null);
  if (!response.ok) throw new Error(responseBody?.detail ?? `The service responded with status ${response.status}.`);
  return responseBody;
}

/** Opens `url`, or reloads the page. Never resolves, so that a form's buttons stay disabled until the page is gone. */
export function navigateTo(url) {
  if (url) location.assign(url);
  else location.reload();
  return new Promise(() => {});
}

export function showMessage(form, text, isError = false) {
  const output = form.querySelector("output") ?? form.appendChild(document.createElement("output"));
  output.textContent = text;
  output.classList.toggle("failed", isError);
}

/** Runs `action` with the form's buttons disabled. An error is shown in the form, whose input is preserved. */
export async function runFormAction(form, action) {
  const buttons = [...form.querySelectorAll("button")];
  if (buttons.some((button) => button.disabled)) return;
  buttons.forEach((button) => (button.disabled = true));
  try {
    await action();
  } catch (error) {
    showMessage(form, error.message, true);
  }
  buttons.forEach((button) => (button.disabled = false));
}

/** Returns the form's non-empty fields: as FormData for a multipart form, otherwise as an object. */
export function buildRequestBody(form) {
  const entries = [...new FormData(form)].filter(([, value]) => value !== "");
  const data = new FormData();
  entries.forEach(([name, value]) => data.append(name, value));
  if (form.enctype === "multipart/form-data") return data;
  const listFields = (form.dataset.listFields ?? "models").split(" ");
  return Object.fromEntries(entries.map(([name, value]) => [name, listFields.includes(name) ? data.getAll(name) : value]));
}

// A form keeps its key until it is edited, so a request that is repeated after a lost response queues nothing more.
const idempotencyKeys = new WeakMap();
document.addEventListener("input", ({ target }) => idempotencyKeys.delete(target.form));

// data-api is the route to call. data-redirect is the URL to open next, where {id} is the response's id.
// data-empty-message is shown instead if the response has no body. data-confirm is a question to ask first.
document.addEventListener("submit", (event) => {
  const form = event.target;
  const { api, redirect, emptyMessage, confirm: question } = form.dataset;
  if (!api) return;
  event.preventDefault();
  if (question && !confirm(question)) return;
  if (!idempotencyKeys.has(form)) idempotencyKeys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  runFormAction(form, async () => {
    const responseBody = await callApi(api, buildRequestBody(form), { "Idempotency-Key": idempotencyKeys.get(form) });
    if (emptyMessage && !responseBody) showMessage(form, emptyMessage);
    else await navigateTo(redirect?.replace("{id}", encodeURIComponent(responseBody?.id)));
  });
});

// The back-forward cache would restore a page with its buttons disabled.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

for (const card of document.querySelectorAll("[data-events]")) {
  const events = new EventSource(card.dataset.events);
  events.onmessage = ({ data }) => {
    const run = JSON.parse(data);
    if (!["queued", "running"].includes(run.status)) {
      events.close();
      return location.reload();
    }
    const lines = ["queued", ...run.progress].map((textContent) =>
      Object.assign(document.createElement("li"), { textContent }),
    );
    card.querySelector("ol").replaceChildren(...lines);
    document.querySelectorAll(".badge.queued").forEach((badge) => {
      badge.className = `badge ${run.status}`;
      badge.textContent = run.status;
    });
  };
}

const isPageInUse = () => document.activeElement !== document.body || document.querySelector(".menu[open], .list :checked");

// Reload a list with unfinished runs, unless the page is hidden or in use.
if (document.querySelector("[data-refresh]")) {
  setInterval(() => document.hidden || isPageInUse() || location.reload(), 3000);
}

const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
document.querySelectorAll("time").forEach((time) => (time.textContent = dateFormat.format(new Date(time.dateTime))));
