// Advances the page's virtual time, for both timers and CSS animations.

const MAX_RUN_MS = 200;
const TICK_MS = 40;
const ANIMATION_TICK_MS = 150;

let mutationCount = 0,
  lastTickRanCallbacks = false;
new MutationObserver(() => mutationCount++).observe(document, {
  subtree: true,
  childList: true,
  attributes: true,
  characterData: true,
});

const getFiniteAnimations = () => getRunningAnimations().filter(animation => getRemainingMs(animation) < Infinity);

async function advanceAnimations(animations, durationMs) {
  const willFinish = animations.some(animation => getRemainingMs(animation) <= durationMs);
  for (const animation of animations)
    animation.currentTime += Math.min(durationMs, getRemainingMs(animation)) * animation.playbackRate;
  if (willFinish) await waitForFrame(); // Animation and transition end events are dispatched with the next frame.
}

// Fires the timers and frames that are due within `durationMs`, and returns the elapsed virtual time. Returns early
// after MAX_RUN_MS of real time, so that the watchdog does not report a slow page as frozen.
async function runTimers(durationMs, frameIntervalMs, fastForward) {
  const startMs = nowMs,
    realStartMs = getRealTime();
  if (fastForward) nowMs += durationMs;
  for (let event; (event = getNextEvent(frameIntervalMs)) && event.dueMs <= startMs + durationMs;) {
    if (event.dueMs > nowMs && nowMs > startMs && getRealTime() - realStartMs > MAX_RUN_MS) return nowMs - startMs;
    nowMs = Math.max(nowMs, event.dueMs);
    if (event.isFrame) runFrameCallbacks();
    else fireTimer(event);
    // Frameworks render, and then set their next timer, in separate tasks.
    for (let taskIndex = 0; taskIndex < 3; taskIndex++) await waitForTask();
  }
  nowMs = startMs + durationMs;
  return durationMs;
}

function finishTick(elapsedMs, isIdle, hasAnimated) {
  const hasChanged = hasAnimated || mutationCount > 0 || callbackCount > 0,
    hasNoWork = isIdle && !callbackCount;
  const isAnimating = document.fonts.status === "loading" || getFiniteAnimations().length > 0;
  lastTickRanCallbacks = callbackCount > 0;
  mutationCount = callbackCount = 0;
  const usedApis = [...unhookedApis];
  if (!pendingDatabaseCount) unhookedApis.delete("IndexedDB");
  return {
    elapsed_ms: elapsedMs,
    has_changed: hasChanged,
    is_idle: hasNoWork && !isAnimating,
    is_animating: isAnimating,
    random_call_count: randomCallCount,
    unhooked_apis: usedApis,
  };
}

// Advances by at most `maxDurationMs`: by TICK_MS with `realTime`, and otherwise to the next due timer or frame.
// If nothing is due, advances by 1 ms with `isPolling`, and otherwise by `maxDurationMs`.
api.runTick = async (maxDurationMs, realTime, isPolling, frameIntervalMs) => {
  if (window.length) unhookedApis.add("Frame");
  if (document.querySelector("meta[http-equiv=refresh i]")) unhookedApis.add("Refresh");
  for (const realStartMs = getRealTime(); pendingDatabaseCount && getRealTime() - realStartMs < TICK_MS;)
    await new Promise(resolve => setRealTimeout(resolve, 2));
  // The previous tick's timer mutated the DOM late. Let the caller check that state before the next timer changes it.
  if (isPolling && lastTickRanCallbacks && mutationCount) return finishTick(0, false, false);
  const animations = getFiniteAnimations(),
    nextDelayMs = (getNextEvent(frameIntervalMs)?.dueMs ?? Infinity) - nowMs;
  const isIdle = nextDelayMs > maxDurationMs && !animations.length && !unhookedApis.size;
  let durationMs = Math.min(
    maxDurationMs,
    realTime || unhookedApis.size ? TICK_MS : isIdle && isPolling ? 1 : Math.max(nextDelayMs, TICK_MS),
  );
  if (animations.length && isPolling) durationMs = Math.min(durationMs, ANIMATION_TICK_MS);
  if (!realTime) await advanceAnimations(animations, durationMs);
  return finishTick(await runTimers(durationMs, frameIntervalMs, false), isIdle, animations.length > 0);
};

api.advanceTime = async (durationMs, frameIntervalMs, fastForward) => {
  await advanceAnimations(getFiniteAnimations(), durationMs);
  return finishTick(await runTimers(durationMs, frameIntervalMs, fastForward), false, true);
};
