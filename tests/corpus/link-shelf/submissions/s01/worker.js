onactivate = event => event.waitUntil(clients.claim());
onfetch = event => event.respondWith(fetch(event.request));
