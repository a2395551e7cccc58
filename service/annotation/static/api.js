// Requests to the annotation server.

const token = new URLSearchParams(location.hash.slice(1)).get("token");

/** Calls `route` ("METHOD /path"). Resolves to the response, or rejects with the server's message. */
export async function sendRequest(route, { query = {}, body } = {}) {
  const [method, path] = route.split(" ");
  const headers = { Authorization: `Bearer ${token}` };
  if (body && !(body instanceof Blob)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  const response = await fetch(`/api${path}?${new URLSearchParams(query)}`, { method, body, headers }).catch(() => {
    throw new Error("The annotation server cannot be reached. Is `refuto askstream annotate` still running?");
  });
  if (response.ok) return response;
  const { detail = `The server responded with status ${response.status}.` } = await response.json().catch(() => ({}));
  throw new Error(Array.isArray(detail) ? detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}.`).join("\n") : detail);
}

export async function requestJson(route, options) {
  return (await sendRequest(route, options)).json();
}
