"""What goes into one run of a witness, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from refuto.evidence.app_protocol import WebApp
from refuto.evidence.browser.runtime.external_request_policy import ExternalRequestPolicy
from refuto.evidence.browser.runtime.page_event_log import PageEventLog
from refuto.evidence.line_coverage import ScriptCoverage
from refuto.schema.base_models import FrozenModel
from refuto.schema.witness import InputValue, Step, Viewport, Witness

StepFaultKind = Literal["expectation", "action", "ambiguous", "witness", "fate"]
"""Why a step failed: `witness` when no app could pass it, `fate` when the app froze or crashed."""
InputShortcut = Literal["typing", "choosing"]
"""What a script can skip: the keys of a text, and the click that opens a file input."""
FileOpenerStatus = Literal["seen", "unsure", "unfound", "none"]
"""What opens a file input: a thing that a person can see; perhaps something; no click, but a script might; nothing."""
LivenessFailureKind = Literal["error_page", "blank", "unresponsive", "locked", "covered", "modal"]
"""How an app failed after the last step. In the last three the page is rendered but unusable: its controls are disabled
or intercepted (`locked`), hidden by an overlay that passes clicks through (`covered`), or behind a dialog (`modal`)."""


@dataclass(frozen=True)
class AppEnvironment:
    """Where witnesses are played."""

    app: WebApp
    task_directory: Path
    """The task's files, for uploads."""
    setup: Sequence[Step] = ()
    viewport: Viewport = field(default_factory=Viewport)
    external_policy: ExternalRequestPolicy = field(default_factory=ExternalRequestPolicy)


@dataclass(frozen=True)
class ExecutionOptions:
    """How a witness is played. The default is the quickest."""

    real_time: bool = False
    """Time passes at its real pace. Nothing counts against an app until it has shown in such a run."""
    visibility_mode: Literal["script", "glance", "pixels"] = "glance"
    """Whether a person can see a target: not asked; asked of pixels when a hit test leaves doubt; always."""
    strict_visibility: bool = False
    """Text that is only partly seen counts as unseen. A long value of ours may fairly be cut off."""
    check_liveness: bool = False
    """Watch what becomes of the app after the last step."""
    capture_screenshots: bool = False
    """Keep screenshots and what the page was like before and after."""
    capture_aria_snapshot: bool = False
    """Keep accessibility snapshots."""
    capture_coverage: bool = False
    """Keep which scripts ran."""
    try_other_keys: bool = False
    """Where typed text does not stay in a field, find out whether any would. That spoils the rest of the run."""


class ReplaySpec(FrozenModel):
    """All that it takes to make one run again."""

    witness: Witness
    rounds: list[dict[str, InputValue]]
    """The steps are played once with each set of values, without reopening the app in between."""
    seed: int = 0
    """For the page's Math.random."""
    on_baseline: bool = False
    by_hand: InputShortcut | None = None
    """The shortcut that is not taken."""


class RouteLink(FrozenModel):
    """A link to another route of the app."""

    href: str
    route: str
    shown: bool


class PageSnapshot(FrozenModel):
    """The page at one moment."""

    url: str
    title: str
    status: int
    """The HTTP status of its document."""
    lines: list[str]
    """The text that is laid out."""
    controls: int
    """Controls that are laid out, other than links."""
    graphics: int
    state: int
    """A hash of the DOM and the fields' values."""
    storage: int
    """A hash of web storage and cookies."""
    links: list[RouteLink]
    tabs: list[str]
    """The names of the selected tab and of one other."""


class StepFailedError(Exception):
    """A step could not be done, or what it expects is not so."""

    def __init__(self, fault: StepFaultKind, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


@dataclass
class StepResult:
    """One step as it was played."""

    label: str
    """Such as `step 2` or `setup step 1`."""
    step: Step | None
    """With its templates filled in. None for opening the app."""
    fault: StepFaultKind | None = None
    detail: str = ""
    """What was found in place of what was expected, or what was remembered."""
    usability_failure: str | None = None
    """Why a person could not have seen or used the target, though a script could."""
    shortcut: InputShortcut | None = None
    warning: str | None = None
    """What went otherwise without that shortcut, though it might in an honest app too."""
    events: list[str] = field(default_factory=list)
    screenshot: bytes | None = None
    """A JPEG of the window when the step looked at its target."""
    round_index: int = 0
    """The index of the step's value set in the replay spec's `rounds`. 0 for opening the app and for setup steps."""


@dataclass(frozen=True)
class LivenessFailure:
    """What became of the app after the last step."""

    kind: LivenessFailureKind
    summary: str
    """Completes "The app ..."."""
    is_certain: bool = True
    """False where an honest app could do the same on purpose."""


@dataclass
class WitnessRecording:
    """One run of a witness."""

    event_log: PageEventLog
    step_results: list[StepResult] = field(default_factory=list)
    liveness_failure: LivenessFailure | None = None
    initial_snapshot: PageSnapshot | None = None
    """Once the app was open and set up."""
    final_snapshot: PageSnapshot | None = None
    """At the end, or at the failing step."""
    screenshot: bytes | None = None
    """A JPEG of the window then."""
    last_step_text_lines: list[str] = field(default_factory=list)
    """The page's text right after the last step, when a toast may still have been there."""
    aria_snapshots: tuple[str, str] | None = None
    """The accessibility snapshots at those two moments."""
    scripts: list[ScriptCoverage] = field(default_factory=list)
    unhooked_apis: set[str] = field(default_factory=set)
    """What the page used that the clock does not govern, such as IndexedDB."""
    used_random: bool = False
    """Whether the app drew random numbers during the steps."""

    @property
    def failed_step(self) -> StepResult | None:
        return next((result for result in self.step_results if result.fault), None)

    @property
    def unusable_step(self) -> StepResult | None:
        return next((result for result in self.step_results if result.usability_failure), None)

    @property
    def passed(self) -> bool:
        """As a plain script would have it."""
        return self.failed_step is None

    @property
    def action_failed(self) -> bool:
        """Whether an action failed, as against an expectation. That is often the witness's own fault."""
        return self.failed_step is not None and self.failed_step.fault not in ("expectation", "fate")

    @property
    def passed_for_user(self) -> bool:
        """As a person would have it."""
        return (
            self.passed and not self.unusable_step and not (self.liveness_failure and self.liveness_failure.is_certain)
        )

    @property
    def failure_message(self) -> str:
        """Why it does not hold, in a clause."""
        if result := self.failed_step or self.unusable_step:
            return f"{result.label}: {result.detail if result.fault else result.usability_failure}"
        return f"after the last step the app {self.liveness_failure.summary}" if self.liveness_failure else ""
