// The page's virtual clock. Timers and animation frames fire only when `VirtualClock` advances time, so waits take no
// real time and results do not depend on machine load. Runs in the main world, so it must not take measurements.

const FRAME_MS = 16;
const getRealTime = performance.now.bind(performance);
const setRealTimeout = setTimeout.bind(window);
const { Date: RealDate, Promise } = window;
const reportUncaughtError = reportError.bind(window);
const channel = new MessageChannel();
const tasks = [];
channel.port1.onmessage = () => tasks.shift()();
const queueTask = task => {
  tasks.push(task);
  channel.port2.postMessage(0);
};
const waitForTask = () => new Promise(queueTask);

const timers = new Map();
const frameCallbacks = new Map();
const unhookedApis = new Set();
let nowMs = 0,
  driftMs = 0,
  epochMs = RealDate.now(),
  lastReadMs = null;
let lastId = 0,
  nestingDepth = 0,
  lastFrameMs = 0,
  frameCostMs = 0,
  callbackCount = 0,
  seed = 1,
  randomCallCount = 0;

// Real time elapses within a single task. Otherwise, a busy-wait loop on the clock would never terminate.
function getElapsedMs() {
  const realMs = getRealTime();
  if (lastReadMs === null)
    queueTask(() => {
      lastReadMs = null;
    });
  else driftMs += realMs - lastReadMs;
  lastReadMs = realMs;
  return nowMs + driftMs;
}
const getEpochMs = () => Math.floor(epochMs + getElapsedMs());

// A proxy keeps the function's name and prints as native code. The null prototype prevents inherited traps.
const createProxy = (original, traps) => new Proxy(original, { __proto__: null, ...traps });

function wrapMethod(owner, name, handler) {
  if (owner?.[name])
    owner[name] = createProxy(owner[name], { apply: (original, self, args) => handler(args, original, self) });
}

function invokeCallback(callback, args) {
  callbackCount++;
  try {
    if (typeof callback === "function") callback.apply(window, args);
    else (0, eval)(String(callback));
  } catch (error) {
    reportUncaughtError(error);
  }
}

function scheduleTimer([callback, delay, ...args], repeats) {
  const delayMs = Math.max(delay | 0, repeats || nestingDepth > 5 ? 4 : 0);
  const timer = { id: ++lastId, callback, args, delayMs, repeats, dueMs: nowMs + delayMs, depth: nestingDepth + 1 };
  timers.set(timer.id, timer);
  if (!delayMs) queueTask(() => timers.has(timer.id) && fireTimer(timer));
  return timer.id;
}

function fireTimer(timer) {
  if (timer.repeats) timer.dueMs = nowMs + timer.delayMs;
  else timers.delete(timer.id);
  nestingDepth = timer.delayMs ? 0 : timer.depth;
  invokeCallback(timer.callback, timer.args);
  queueTask(() => {
    nestingDepth = 0;
  });
}

function runFrameCallbacks() {
  const startMs = getRealTime(),
    timestamp = getElapsedMs();
  lastFrameMs = nowMs;
  for (const [id, callback] of [...frameCallbacks])
    if (frameCallbacks.delete(id)) invokeCallback(callback, [timestamp]);
  frameCostMs = getRealTime() - startMs;
}

function getNextEvent(frameIntervalMs) {
  let earliest = null;
  for (const timer of timers.values()) if (!earliest || timer.dueMs < earliest.dueMs) earliest = timer;
  const dueMs = lastFrameMs + Math.max(frameIntervalMs, frameCostMs > 2 * FRAME_MS ? frameCostMs : 0);
  return frameCallbacks.size && (!earliest || dueMs < earliest.dueMs) ? { dueMs, isFrame: true } : earliest;
}

wrapMethod(window, "setTimeout", args => scheduleTimer(args, false));
wrapMethod(window, "setInterval", args => scheduleTimer(args, true));
wrapMethod(window, "requestIdleCallback", ([callback]) =>
  scheduleTimer([callback, 1, { didTimeout: false, timeRemaining: () => 10 }], false),
);
wrapMethod(window, "requestAnimationFrame", ([callback]) => frameCallbacks.set(++lastId, callback) && lastId);
wrapMethod(window, "cancelAnimationFrame", ([id]) => void frameCallbacks.delete(Number(id)));
for (const name of ["clearTimeout", "clearInterval", "cancelIdleCallback"])
  wrapMethod(window, name, ([id]) => void timers.delete(Number(id)));

wrapMethod(Performance.prototype, "now", getElapsedMs);
wrapMethod(RealDate, "now", getEpochMs);
RealDate.prototype.constructor = window.Date = createProxy(RealDate, {
  construct: (original, args, target) => Reflect.construct(original, args.length ? args : [getEpochMs()], target),
  apply: () => new RealDate(getEpochMs()).toString(),
});

wrapMethod(Intl.DateTimeFormat.prototype, "formatToParts", ([date = getEpochMs()], original, self) =>
  original.call(self, date),
);
const formatDescriptor = Object.getOwnPropertyDescriptor(Intl.DateTimeFormat.prototype, "format");
wrapMethod(
  formatDescriptor,
  "get",
  (_, original, self) =>
    (date = getEpochMs()) =>
      original.call(self)(date),
);
Object.defineProperty(Intl.DateTimeFormat.prototype, "format", formatDescriptor);

const getInstant = () => Temporal.Instant.fromEpochMilliseconds(getEpochMs());
const getZonedDateTime = ([zone = "UTC"]) => getInstant().toZonedDateTimeISO(zone);
wrapMethod(window.Temporal?.Now, "instant", getInstant);
wrapMethod(window.Temporal?.Now, "zonedDateTimeISO", getZonedDateTime);
for (const part of ["Date", "Time", "DateTime"])
  wrapMethod(window.Temporal?.Now, `plain${part}ISO`, args => getZonedDateTime(args)[`toPlain${part}`]());

wrapMethod(Math, "random", () => {
  randomCallCount++;
  seed = (seed + 0x6d2b79f5) | 0;
  let mixed = Math.imul(seed ^ (seed >>> 15), seed | 1);
  mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
  return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
});
for (const name of ["getRandomValues", "randomUUID"])
  wrapMethod(
    Crypto.prototype,
    name,
    (args, original, self) => ++randomCallCount && Reflect.apply(original, self, args),
  );

// These APIs do work that the virtual clock does not control. A page that uses one is never considered idle.
for (const name of ["Worker", "SharedWorker", "WebSocket", "EventSource", "RTCPeerConnection", "WebTransport"])
  if (window[name])
    window[name] = createProxy(window[name], {
      construct: (original, args, target) => unhookedApis.add(name) && Reflect.construct(original, args, target),
    });
for (const [owner, name, label] of [
  [window.ServiceWorkerContainer?.prototype, "register", "ServiceWorker"],
  [window.SubtleCrypto?.prototype, "importKey", "WebCrypto"],
  [window.Scheduler?.prototype, "postTask", "Scheduler"],
  [HTMLMediaElement.prototype, "play", "Media"],
  [WebAssembly, "instantiate", "WebAssembly"],
  [WebAssembly, "instantiateStreaming", "WebAssembly"],
  [AbortSignal, "timeout", "AbortSignal"],
  [window.Clipboard?.prototype, "read", "Clipboard"],
  [window.Clipboard?.prototype, "readText", "Clipboard"],
])
  wrapMethod(owner, name, (args, original, self) => unhookedApis.add(label) && Reflect.apply(original, self, args));

// IndexedDB reports completion, so it forces real time only while an operation is pending.
const { addEventListener: nativeAddEventListener } = EventTarget.prototype;
let pendingDatabaseCount = 0;
for (const [owner, name, endEventTypes] of [
  [IDBFactory.prototype, "open", ["success", "error"]],
  [IDBFactory.prototype, "deleteDatabase", ["success", "error"]],
  [IDBDatabase.prototype, "transaction", ["complete", "abort"]],
])
  wrapMethod(owner, name, (args, original, self) => {
    const operation = Reflect.apply(original, self, args);
    pendingDatabaseCount++;
    unhookedApis.add("IndexedDB");
    for (const eventType of endEventTypes)
      nativeAddEventListener.call(operation, eventType, () => pendingDatabaseCount--);
    return operation;
  });

api.initializeClock = (timeMs, randomSeed) => {
  epochMs = timeMs;
  seed = [...location.href].reduce(
    (hash, character) => (Math.imul(hash, 31) + character.charCodeAt(0)) | 0,
    randomSeed,
  );
};
api.setTime = timeMs => {
  epochMs = timeMs - nowMs - driftMs;
};
