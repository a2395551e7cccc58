// Helpers for CSS animations, which run in real time unless they are advanced or paused. Loaded in both worlds.

function getRunningAnimations() {
  const roots = [document];
  for (const root of roots)
    for (const element of root.querySelectorAll("*")) if (element.shadowRoot) roots.push(element.shadowRoot);
  return roots
    .flatMap(root => root.getAnimations())
    .filter(
      animation =>
        animation.playState === "running" && animation.playbackRate && animation.timeline instanceof DocumentTimeline,
    );
}

function getRemainingMs({ effect, currentTime, playbackRate }) {
  return (playbackRate > 0 ? effect.getComputedTiming().endTime - currentTime : -currentTime) / playbackRate;
}

// Resolves on the next real frame, or after 1 s. Binds the native functions before `clock.js` wraps them.
const waitForFrame = (
  (requestFrame, setTimer) => () =>
    new Promise(resolve => {
      requestFrame(resolve);
      setTimer(resolve, 1000);
    })
)(requestAnimationFrame.bind(window), setTimeout.bind(window));
