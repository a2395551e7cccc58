"""What attribution is given about a judged run, and what it concludes about each criterion."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, JsonValue

from refuto.grading.conversation import RunContext
from refuto.grading.subject import Subject
from refuto.models.prompt_templates import Prompt
from refuto.schema.evidence import Evidence, EvidenceStore
from refuto.schema.model_messages import Message
from refuto.schema.model_spec import ModelSpec
from refuto.schema.run import Scores
from refuto.schema.verdicts import CriterionResult

Cause = Literal["model", "environment", "baseline"]
ReplyT = TypeVar("ReplyT", bound=BaseModel)


@dataclass(frozen=True)
class AttributionContext:
    """A run whose every criterion was judged."""

    run_context: RunContext
    """Its subject, with the task, job and dossier; the models; and the ledger."""
    results: Sequence[CriterionResult]
    scores: Scores
    """The raw scores."""
    facts: Mapping[str, JsonValue]
    """The collection's. `baseline_starts`, `baseline_log` and `fails_on_baseline` (criterion ids) are read."""
    read_blob: Callable[[str], bytes]
    """Gives the rollout's trajectory and fault log."""

    @property
    def subject(self) -> Subject[Any]:
        return self.run_context.subject

    @property
    def model(self) -> ModelSpec | None:
        return next(iter(self.subject.context.job.options.models), None)

    @property
    def results_below_max(self) -> list[CriterionResult]:
        """The criteria that lost points."""
        return [result for result in self.results if (result.score or 0) < self.subject.scale.max_points]

    def add_evidence(self, title: str, content: bytes | str, media_type: str = "text/plain") -> Evidence:
        """Add evidence to the run. It proves no claim, so no later judge can give raw credit on it."""
        return self.subject.evidence_store.add_evidence("attribution", title, content, media_type=media_type)

    async def query_model(
        self,
        model: ModelSpec,
        system_prompt: Prompt,
        user_prompt: Prompt,
        reply_type: type[ReplyT],
        validate: Callable[[ReplyT], object],
    ) -> ReplyT:
        self.run_context.call_log.prompt_versions |= {
            template.name: template.version for template in (system_prompt, user_prompt)
        }
        messages = [Message("user", (user_prompt.text,))]
        return await self.run_context.model_client.generate_object(
            model,
            system_prompt.text,
            messages,
            reply_type,
            role="attribution",
            call_log=self.run_context.call_log,
            validate=validate,
        )


def get_cited_evidence(result: CriterionResult, evidence_store: EvidenceStore) -> list[Evidence]:
    """What the leading ruling and the findings rest on."""
    citations = [citation for ruling in result.rulings[:1] for citation in ruling.citations]
    citations += [citation for finding in result.findings for citation in finding.citations]
    return [evidence_store[citation.evidence] for citation in citations if citation.evidence in evidence_store]


@dataclass
class CauseAnalysis:
    """What one line of inquiry found."""

    causes: set[Cause] = field(default_factory=set)
    """Each party that lost the submission some points."""
    explanations: list[str] = field(default_factory=list)
    """Why, free of submitted text."""
    evidence: list[Evidence] = field(default_factory=list)
    credited_results: dict[str, CriterionResult] = field(default_factory=dict)
    """The results that were better once the environment was mended."""
