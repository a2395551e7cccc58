// Resets a page for reuse: each app must start as in a new tab, and leave no state for the next app.

// Simulates a navigation from a blank page to the app, so that going back returns to the blank page.
api.initializeApp = (timeMs, randomSeed) => {
  history.replaceState(null, "", BLANK_URL);
  history.pushState(null, "", "/");
  api.initializeClock(timeMs, randomSeed);
};
addEventListener(
  "popstate",
  event => {
    if (location.href !== BLANK_URL) return;
    event.stopImmediatePropagation();
    location.reload();
  },
  true,
);

// Suppress unload events after a run. Requests sent by their handlers could be attributed to the next app.
let isRunFinished = false;
for (const name of ["pageswap", "pagehide", "visibilitychange", "unload"])
  addEventListener(
    name,
    event => {
      isRunFinished ||= Boolean(event.activation?.entry.url.startsWith(`${BLANK_URL}?`));
      if (isRunFinished) event.stopImmediatePropagation();
    },
    true,
  );

// Writes to these stores are queued and can complete after a reset, so their use is reported and disables tab reuse.
const reportStorageUse = console.debug.bind(console, BLANK_URL),
  { apply, construct } = Reflect;
let hasReportedStorageUse = false;
const reportAndCall = (args, original, self) => {
  if (!hasReportedStorageUse) reportStorageUse();
  hasReportedStorageUse = true;
  return apply(original, self, args);
};
const cookieDescriptor = Object.getOwnPropertyDescriptor(Document.prototype, "cookie");
wrapMethod(cookieDescriptor, "set", reportAndCall);
Object.defineProperty(Document.prototype, "cookie", cookieDescriptor);
for (const [owner, name] of [
  [IDBFactory.prototype, "open"],
  [window.CacheStorage?.prototype, "open"],
  [window.CookieStore?.prototype, "set"],
  [window.StorageManager?.prototype, "getDirectory"],
  [window.StorageBucketManager?.prototype, "open"],
  [window, "webkitRequestFileSystem"],
  [window, "fetchLater"],
  [window.ServiceWorkerContainer?.prototype, "register"],
])
  wrapMethod(owner, name, reportAndCall);
window.SharedWorker &&= createProxy(SharedWorker, {
  construct: (original, args, target) => (reportStorageUse(), construct(original, args, target)),
});
