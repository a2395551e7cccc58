// Shows the selected task's request, and submits multiple files as a batch.

const form = document.getElementById("submit");

function updateForm() {
  document.getElementById("request").textContent = form.elements.task.selectedOptions[0].dataset.request;
  const fileInput = form.querySelector("[type=file]");
  const isBatch = fileInput.files.length > 1;
  fileInput.name = isBatch ? "files" : "file";
  form.dataset.api = isBatch ? "POST /v1/batches" : "POST /v1/runs";
  form.dataset.redirect = isBatch ? "/runs?batch={id}" : "/runs/{id}";
  Object.assign(document.getElementById("batch"), { hidden: !isBatch, disabled: !isBatch });
}

if (form) {
  form.addEventListener("change", updateForm);
  updateForm();
}
