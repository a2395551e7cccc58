"""The stored facts about building and starting a submission and its baseline."""

from pydantic import Field, JsonValue

from refuto.schema.facts import Facts


class BuildFacts(Facts):
    """Facts of `build` evidence, which exists only for an app that failed to build or start."""

    restriction: str | None = Field(default=None, alias="blocked")
    """The restriction that caused the failure, if one did. Release 0.1.0 scored such runs; now they are errors."""

    def to_json(self) -> dict[str, JsonValue]:
        """Return the mapping to store. Record format 1 stores a `restriction` of None as null."""
        return self.model_dump(mode="json")


class BaselineFacts(Facts):
    """`Run.facts` of a web task. No field is stored if the task has no baseline."""

    starts: bool | None = Field(default=None, alias="baseline_starts")
    failed_criterion_ids: tuple[str, ...] = Field(default=(), alias="fails_on_baseline")
    """The `preserve` criteria whose witness fails on both the submission and the baseline."""
    startup_log: str | None = Field(default=None, alias="baseline_log")
    """Stored only if `starts` is False."""
