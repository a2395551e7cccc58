// Exchanges a token, typed or taken from a sign-in link, for a session.

import { callApi, runFormAction } from "./forms.js";

const form = document.getElementById("signin");

function signIn(token) {
  runFormAction(form, async () => {
    if (!/^[!-~]+$/.test(token.trim())) throw new Error("This is not a token. A token is one word that starts with rft_.");
    await callApi("POST /v1/session", null, { Authorization: `Bearer ${token.trim()}` });
    const next = new URL(new URLSearchParams(location.search).get("next") ?? "/runs", location);
    location.replace(next.origin === location.origin ? next : "/runs");
  });
}

function signInFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname + location.search);
  if (token) signIn(token);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(document.getElementById("token").value);
});
addEventListener("hashchange", signInFromLink);
signInFromLink();
