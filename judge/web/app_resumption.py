"""Starts the app of a rejudge from its archived files, when the archived evidence is not enough."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from refuto.errors import EVIDENCE_MISSING, JudgingError
from refuto.evidence.apps.preparation_error import summarize_log
from refuto.evidence.browser.evidence_facts import TraceFacts
from refuto.grading.subject import ProbeResult, SubjectContext
from refuto.judge.web import app_startup
from refuto.judge.web.witness_executor import WitnessExecutor
from refuto.rubrics.tasks.web_task import WebCriterion, WebTask
from refuto.schema.evidence import EvidenceStore
from refuto.schema.verdicts import CODE_AUTHOR, CriterionResult
from refuto.schema.witness import Witness

NOT_PROBED_LOG_LINE = "No probe was run, because the app is not running."


class AppResumption:
    """Starts the app at most once, and only if a criterion needs it. The app started in the parent run."""

    def __init__(self, task: WebTask, context: SubjectContext) -> None:
        self._task, self._context = task, context
        self._criteria = {criterion.id: criterion for criterion in task.criteria}
        self._outcome: WitnessExecutor | JudgingError | None = None
        self._lock = asyncio.Lock()

    async def prepare_judging(
        self, parent_results: Sequence[CriterionResult]
    ) -> tuple[WitnessExecutor | None, list[CriterionResult]]:
        """Start the app if the new judge may need a witness that the earlier judge did not write.

        Returns:
            The executor, if the app was started, and the results to restore. If the app was needed and did not start,
            each criterion that needs it and has no conclusive trace has that error.
        """
        # Earlier rejudges recorded this line instead of probing.
        results = [
            result.model_copy(update={"refutation": ()}) if result.refutation == (NOT_PROBED_LOG_LINE,) else result
            for result in parent_results
        ]
        if not (self._context.job.options.models and any(map(self._needs_witness, results))):
            return None, results
        try:
            return await self._get_executor(), results
        except JudgingError as error:
            fields = {"failed_stage": "collect", "error": str(error), "error_code": error.error_code}
        return None, [
            result.model_copy(update=fields) if self._needs_witness(result) and not self._has_trace(result) else result
            for result in results
        ]

    async def probe_witness(self, criterion: WebCriterion, witness: Witness, is_model_authored: bool) -> ProbeResult:
        """Probe an archived witness that passed. Raise `JudgingError` if that is impossible."""
        executor = await self._get_executor()
        if not (result := await executor.run_witness(criterion, witness, is_model_authored)).passed:
            message = f"The cited witness no longer passes, so its credit cannot be probed. {result.summary}"
            raise JudgingError(message, error_code=EVIDENCE_MISSING)
        return await executor.probe_witness(criterion, witness, is_model_authored)

    def _needs_witness(self, result: CriterionResult) -> bool:
        """Return whether a model must write the criterion's witness, and the earlier judge did not prove it in full."""
        criterion = self._criteria[result.id]
        is_decided_by_code = any(ruling.author == CODE_AUTHOR for ruling in result.rulings)
        return not (
            is_decided_by_code or criterion.witness or criterion.implied_claim == "static" or result.initial == "PASS"
        )

    def _has_trace(self, result: CriterionResult) -> bool:
        """Return whether an archived witness performed all its actions, so that its outcome is the app's."""
        claim = self._criteria[result.id].implied_claim or "interactive"
        traces = self._context.evidence_store.list_with_facts(TraceFacts)
        return any(trace.criterion == result.id and claim in trace.proves for trace, _ in traces)

    async def _get_executor(self) -> WitnessExecutor:
        async with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = await self._start_app()
                except JudgingError as error:
                    self._outcome = error
        if isinstance(self._outcome, JudgingError):
            raise self._outcome
        return self._outcome

    async def _start_app(self) -> WitnessExecutor:
        # The log of a failed start must not become evidence, because it would count against the submission.
        startup_context = replace(self._context, evidence_store=EvidenceStore())
        preparation, baseline = await app_startup.start_apps(self._task, startup_context)
        if preparation.app is None:
            message = f"The app started in the earlier run, but does not start now.\n{summarize_log(preparation.log)}"
            raise JudgingError(message.strip(), error_code=EVIDENCE_MISSING)
        return WitnessExecutor(self._task, self._context, preparation.app, baseline.app)
