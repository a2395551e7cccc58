// The review form. A digit selects the grade, any other character starts the note, and Enter submits the decision.

import { buildRequestBody, callApi, csrfToken, navigateTo, runFormAction, showMessage } from "./forms.js";

const LEASE_RENEWAL_MS = 30_000;

const form = document.getElementById("decide");
const { itemId, state, filters, reservationSeconds } = form.dataset;
const path = `/v1/review/items/${itemId}`;
let nextRenewalTime = 0;
let leaseRequest = null;

/** Leases the item. Only work on it does this, so that a page that is merely open excludes nobody. */
function renewLease() {
  if (state === "settled" || Date.now() < nextRenewalTime) return;
  nextRenewalTime = Date.now() + LEASE_RENEWAL_MS;
  leaseRequest = callApi(`PUT ${path}/lease`).catch((error) => showMessage(form, error.message, true));
}

const reserveItemAfter = (id) => callApi(`POST /v1/review/next?after=${id}&lease_seconds=${reservationSeconds}&${filters}`);

function openItem(item) {
  return navigateTo(`/review${item ? `/${item.id}` : ""}${filters && `?${filters}`}`);
}

function skipItem() {
  runFormAction(form, async () => {
    await leaseRequest;
    await callApi(`DELETE ${path}/lease`);
    await openItem(await reserveItemAfter(itemId));
  });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!form.elements.grade.value) {
    document.activeElement.blur();
    return showMessage(form, "Select a grade: press its number.", true);
  }
  runFormAction(form, async () => {
    await leaseRequest;
    await callApi(`POST ${path}/decision`, buildRequestBody(form));
    await openItem((await reserveItemAfter(itemId)) ?? (await reserveItemAfter(0)));
  });
});

document.getElementById("skip").addEventListener("click", skipItem);

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.altKey && event.code === "KeyS" && !event.ctrlKey) {
    event.preventDefault();
    return skipItem();
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") return target.blur();
  if (target.matches("input:not([type=radio]), textarea, select")) return;
  // Enter and Space activate a focused control. After a grade is selected, the focus is on its radio button.
  const isOnControl = target.matches("a, button, summary");
  if (/^\d$/.test(key)) {
    const grade = [...form.elements.grade].find((radio) => radio.dataset.key === key);
    grade?.focus({ preventScroll: true });
    grade?.click();
  } else if (key === "Enter" && !isOnControl) {
    event.preventDefault();
    form.requestSubmit();
  } else if (key === " " ? target.checked : key.length === 1 || ["Dead", "Process"].includes(key)) {
    form.elements.note.focus();
  }
});

form.addEventListener("input", renewLease);
document.getElementById("app")?.addEventListener("click", renewLease);
addEventListener("pagehide", () => {
  fetch(`${path}/lease`, { method: "DELETE", keepalive: true, headers: { "X-CSRF-Token": csrfToken } });
});
