// Imports a label file, and lists the items that it changed.

import { buildRequestBody, callApi, runFormAction, showMessage } from "./forms.js";

const form = document.getElementById("import");
const changesCard = document.getElementById("changes");

function appendChangeRow(change) {
  const row = changesCard.querySelector("tbody").insertRow();
  const link = { href: `/review/${change.item}`, className: "name", textContent: change.criterion };
  row.insertCell().append(Object.assign(document.createElement("a"), link));
  row.insertCell().append(change.submission);
  row.insertCell().append(`${change.state_before} ${change.grade_before ?? ""}`);
  row.insertCell().append(`${change.state} ${change.grade ?? ""}`);
}

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  changesCard.hidden = true;
  runFormAction(form, async () => {
    const { added, edited, known, changes } = await callApi("POST /v1/labels", buildRequestBody(form));
    showMessage(form, `Labels: ${added} added, ${edited} edited, ${known} unchanged. Items changed: ${changes.length}.`);
    changesCard.querySelector("tbody").replaceChildren();
    changes.forEach(appendChangeRow);
    changesCard.hidden = !changes.length;
  });
});
