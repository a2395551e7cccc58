// Pauses animations and overrides styles while screenshots are captured.

// Returns whether `element` or an ancestor has a position or size animation that ends within 1 s.
const isMoving = element =>
  getAncestors(element)
    .flatMap(ancestor => ancestor.getAnimations())
    .some(
      animation =>
        animation.playState === "running" &&
        getRemainingMs(animation) < 1000 &&
        animation.effect
          .getKeyframes()
          .some(keyframe =>
            Object.keys(keyframe).some(name =>
              /^(transform|translate|scale|top|left|right|bottom|margin|inset|(max)?(height|width))/i.test(name),
            ),
          ),
    );

const pausedAnimations = [],
  styleOverrides = [];

// Uses an animation, which changes the painted style without a DOM mutation that the page could observe.
function overrideStyle(element, style, pseudoElement = null) {
  styleOverrides.push(element.animate([style, style], { duration: 1, fill: "both", pseudoElement }));
  styleOverrides.at(-1).finish();
}

function pauseAnimations() {
  for (const animation of getRunningAnimations()) {
    pausedAnimations.push([animation, animation.playbackRate]);
    animation.playbackRate = 0;
  }
  const focused = getFocusedElement();
  if (focused?.matches(":read-write")) overrideStyle(focused, { caretColor: "transparent" });
}
api.pauseAnimations = pauseAnimations;
api.waitForFrames = () => waitForFrame().then(waitForFrame);

api.restorePage = () => {
  for (const effect of styleOverrides.splice(0)) effect.cancel();
  for (const [animation, rate] of pausedAnimations.splice(0)) animation.playbackRate = rate;
};
