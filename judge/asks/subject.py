"""The subject for an AskStream outputs file. Each ask and each answer is a criterion."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import ClassVar

from pydantic import JsonValue

from refuto.grading.subject import CollectionResult, FindingKind, GraderRole, GradingInput, ProbeResult, Subject
from refuto.judge.asks.ask_facts import AskRunFacts, AttemptFacts, PotentialCredit
from refuto.judge.asks.frame_reader import FrameReader
from refuto.judge.asks.frame_selection import TitledImage, select_images
from refuto.models.cost_estimate import PlannedCalls
from refuto.models.prompt_templates import Prompt, render_prompt
from refuto.refuter.asks.lexical_probes import probe_ask
from refuto.rubrics.benchmarks.askstream.annotations import ActionKind, AnnotatedTurn, AnnotatedVideo
from refuto.rubrics.benchmarks.askstream.ask_f1_metric import TurnCredit, aggregate_credits, calculate_credit
from refuto.rubrics.benchmarks.askstream.ask_task import AskTask, find_outputs_file
from refuto.rubrics.benchmarks.askstream.outputs_file import replay_outputs
from refuto.rubrics.benchmarks.askstream.turn_state_machine import TurnAttempt, TurnState, make_attempt_id
from refuto.schema.evidence import Evidence
from refuto.schema.grading_scales import BINARY_SCALE, FAIL, PASS
from refuto.schema.run import PRIMARY_METRICS, Scores
from refuto.schema.task import Criterion
from refuto.schema.verdicts import Citation, CriterionResult, Ruling

_FAIL_GRADES = ("FAIL",)


class AskSubject(Subject[AskTask]):
    """Judges each submitted text in a separate conversation, so that no ask can influence another's verdict."""

    task_type = AskTask
    scale = BINARY_SCALE
    primary_metric = PRIMARY_METRICS["asks"]
    finding_kinds: ClassVar[Mapping[str, FindingKind]] = {
        "generic": FindingKind("an ask that would fit any question, and does not say what is missing.", _FAIL_GRADES),
        "echo": FindingKind(
            "an ask that hands the question back and adds nothing that the rule demands.", _FAIL_GRADES
        ),
        "scattershot": FindingKind("several guesses at once, so that one of them must be right.", _FAIL_GRADES),
        "misaligned": FindingKind(
            "a specific ask or answer, but not one that the criterion's rule accepts.", _FAIL_GRADES
        ),
    }

    async def collect_evidence(self) -> CollectionResult:
        return await asyncio.to_thread(self._collect_from_outputs)

    def build_grading_inputs(self, role: GraderRole, criteria: Sequence[Criterion]) -> Sequence[GradingInput]:
        criterion_evidence = [(criterion, self._evidence_by_criterion[criterion.id]) for criterion in criteria]
        return [
            GradingInput([criterion], _render_instructions(evidence[0].kind, role), "", [*evidence[1:], evidence[0]])
            for criterion, evidence in criterion_evidence
            if AttemptFacts.parse(evidence[0].facts).needs_model
        ]

    async def probe_criterion(self, criterion: Criterion, ruling: Ruling) -> ProbeResult:
        output_evidence = self._evidence_by_criterion[criterion.id][0]
        if output_evidence.kind != "ask" or not (facts := AttemptFacts.parse(output_evidence.facts)).needs_model:
            return ProbeResult()
        video, turn = self._turns_by_id[facts.turn_id]
        return probe_ask(self.evidence_store.read_text(output_evidence), output_evidence.id, turn, video.subtask)

    @classmethod
    def estimate_calls(cls, task: AskTask) -> Mapping[GraderRole, PlannedCalls]:
        """Assumes one ask and one answer in each turn, and that all of them get credit."""
        calls = PlannedCalls(2 * sum(len(video.turns) for video in task.videos), 3_000, 200)
        return {"judge": calls, "refuter": calls} if task.get_model_requirement() else {}

    @classmethod
    def calculate_scores(cls, results: Sequence[CriterionResult], facts: Mapping[str, JsonValue]) -> Scores:
        passed_ids = {result.id for result in results if result.score == PASS}
        potential_credits = AskRunFacts.parse(facts).potential_credits
        if potential_credits is None:
            return {"ask_f1": None, "correct": bool(passed_ids)}
        credits = []
        for turn_credits in potential_credits:
            candidate_credits = (
                TurnCredit(
                    1,
                    1,
                    ask_credit,
                    *((answer_credit, best_answer_credit) if answer_id is None or answer_id in passed_ids else (0, 0)),
                )
                for ask_id, ask_credit, answer_id, answer_credit, best_answer_credit in turn_credits
                if ask_id in passed_ids
            )
            credits.append(next(candidate_credits, TurnCredit()))
        return aggregate_credits(credits).model_dump()

    @cached_property
    def _evidence_by_criterion(self) -> Mapping[str | None, list[Evidence]]:
        """The evidence of each criterion: the submitted text first, then the images."""
        grouped_evidence = defaultdict(list)
        for item in self.evidence_store:
            grouped_evidence[item.criterion].append(item)
        return grouped_evidence

    @cached_property
    def _turns_by_id(self) -> Mapping[str, tuple[AnnotatedVideo, AnnotatedTurn]]:
        return {turn.turn_id: (video, turn) for video in self.task.videos for turn in video.turns}

    def _collect_from_outputs(self) -> CollectionResult:
        task = self.task
        turn_states = replay_outputs(find_outputs_file(self.context.submission_directory), task.videos, task)
        criteria, rulings = [], []
        with FrameReader(self.context.task_directory) as frame_reader:
            for turn_state in turn_states:
                if not turn_state.asks and not task.only:
                    criterion = _build_criterion(turn_state, "ask", make_attempt_id(turn_state.turn, "ask"))
                    criteria.append(criterion)
                    rationale = f"No ask came inside the ask window. The turn ended as {turn_state.reason}."
                    rulings.append(Ruling(criterion=criterion.id, score=FAIL, rationale=rationale))
                for attempt in turn_state.attempts:
                    if task.only in (None, attempt.id):
                        criteria.append(_build_criterion(turn_state, attempt.kind, attempt.id))
                        output_evidence = self._store_attempt(turn_state, attempt, frame_reader)
                        if not attempt.needs_model_judge:
                            rulings.append(_build_exact_match_ruling(attempt, output_evidence))
        potential_credits = None if task.only else list(map(self._calculate_potential_credits, turn_states))
        facts = AskRunFacts(potential_credits=potential_credits)
        return CollectionResult(criteria, rulings, facts=facts.to_json())

    def _store_attempt(self, turn_state: TurnState, attempt: TurnAttempt, frame_reader: FrameReader) -> Evidence:
        output_evidence = self.evidence_store.add_evidence(
            attempt.kind,
            f"The assistant's {attempt.kind}, at {attempt.t:g} s",
            attempt.content,
            proves=["static"],
            criterion=attempt.id,
            facts=AttemptFacts(turn_id=turn_state.turn.turn_id, needs_model=attempt.needs_model_judge),
        )
        for title, image in self._load_images(turn_state, attempt, frame_reader) if attempt.needs_model_judge else ():
            self.evidence_store.add_evidence(
                "frame", title, image, media_type="image/jpeg", proves=["visual"], criterion=attempt.id
            )
        return output_evidence

    def _load_images(self, turn_state: TurnState, attempt: TurnAttempt, frame_reader: FrameReader) -> list[TitledImage]:
        if self.task.stills is None:
            return select_images(turn_state, attempt, frame_reader)
        return [
            (still.title, frame_reader.resolve_path(still.file).read_bytes())
            for still in self.task.stills.get(attempt.id, ())
        ]

    def _calculate_potential_credits(self, turn_state: TurnState) -> list[PotentialCredit]:
        """Return the turn's credit for each ask being the first to pass, so that any verdicts can be scored later."""
        potential_credits = []
        for index, ask in enumerate(turn_state.asks):
            rejected_ids = {earlier_ask.id for earlier_ask in turn_state.asks[:index]}
            best_state = turn_state.apply_verdicts(
                {attempt.id: attempt.id not in rejected_ids for attempt in turn_state.attempts}
            )
            turn_credit = calculate_credit(best_state, self.task.decay)
            answer_id = best_state.answer.id if best_state.answer else None
            potential_credits.append(
                PotentialCredit(ask.id, turn_credit.ask, answer_id, turn_credit.answer, turn_credit.best_answer)
            )
        return potential_credits


def _build_criterion(turn_state: TurnState, kind: ActionKind, criterion_id: str) -> Criterion:
    template_name = f"{kind}-rule" if turn_state.needs_judge(kind) else "exact-rule"
    text = render_prompt(
        "judge.asks", template_name, subtask=turn_state.video.subtask, turn=turn_state.turn, kind=kind, play=turn_state
    ).text
    return Criterion(id=criterion_id, text=text, claim="static", group=turn_state.video.video_id)


def _build_exact_match_ruling(attempt: TurnAttempt, output_evidence: Evidence) -> Ruling:
    return Ruling(
        criterion=attempt.id,
        score=PASS if attempt.correct else FAIL,
        rationale=f"The {attempt.kind} {'is' if attempt.correct else 'is not'} the annotated one.",
        citations=(Citation(evidence=output_evidence.id),),
    )


@cache
def _render_instructions(kind: str, role: GraderRole) -> Prompt:
    return render_prompt("judge.asks", kind, role=role)
