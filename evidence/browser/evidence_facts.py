"""The stored facts of evidence that is collected in the browser."""

from pydantic import Field, JsonValue, SkipValidation

from refuto.evidence.browser.runtime.execution_types import ReplaySpec
from refuto.schema.facts import Facts
from refuto.schema.witness import Witness


class BlockedRequestFacts(Facts):
    """The requests that the network policy blocked. Traces, pages and logs have these keys."""

    blocked_urls: tuple[str, ...] = Field(alias="blocked")
    resource_types: dict[str, str] = Field(alias="blocked_types")
    """The browser's resource type (`script`, `image`, `fetch`...) of each blocked URL for which it is known."""


class RouteFacts(BlockedRequestFacts):
    """Facts of the `page` and `log` evidence of one route."""

    route: str


class TraceFacts(BlockedRequestFacts):
    """Facts of `trace` evidence.

    Callers parse every trace of a run to filter on its flags, so the two large fields stay JSON until `load_witness`
    or `load_replay_spec` is called.
    """

    witness_json: SkipValidation[dict[str, JsonValue]] = Field(alias="witness")
    replay_spec_json: SkipValidation[dict[str, JsonValue]] = Field(alias="take")
    passed: bool
    """Whether every step passed."""
    passed_user_checks: bool = Field(alias="holds")
    """Whether, in addition, no visibility or liveness check reported a failure."""
    look_screenshot_ids: tuple[str, ...] = Field(alias="looks")
    """Evidence ids of the screenshots that `look` steps captured."""
    is_probe: bool | None = Field(default=None, alias="probe")
    """True if a probe executed the witness. None, and not stored, if the judge did."""

    def load_witness(self) -> Witness:
        """Validate and return the executed witness."""
        return Witness.model_validate(self.witness_json)

    def load_replay_spec(self) -> ReplaySpec:
        """Validate and return the parameters that replay the execution."""
        return ReplaySpec.model_validate(self.replay_spec_json)


class ScreenshotFacts(Facts):
    """Facts of a `screenshot` that belongs to a trace."""

    is_look: bool = Field(alias="look")
    """Whether a `look` step captured it."""


class CdnResponseFacts(Facts):
    """Facts of `cdn` evidence, whose content is the response body."""

    status: int
    headers: dict[str, str]
