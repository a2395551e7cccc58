"""Starts a submission and its baseline, and stores the launch plan and the log as evidence."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from refuto.errors import JudgingError
from refuto.evidence.apps import AppPreparation, LaunchOptions, prepare_app
from refuto.evidence.apps.build_facts import BuildFacts
from refuto.evidence.apps.launch_plan import LaunchPlan, LaunchPlanFacts
from refuto.evidence.apps.planning.model_planner import ModelPlanner
from refuto.evidence.apps.preparation_error import summarize_log
from refuto.evidence.secrets.surrogate_failures import detect_surrogate_restriction
from refuto.grading.subject import SubjectContext
from refuto.rubrics.tasks.web_task import WebTask
from refuto.schema.evidence import Evidence, EvidenceStore


async def start_apps(task: WebTask, context: SubjectContext) -> tuple[AppPreparation, AppPreparation]:
    """Return the preparations of the submission and of the baseline, whose `app` is None if the task has none.

    Raises:
        JudgingError: A restriction kept the submission from starting.
    """
    options = LaunchOptions()
    if context.model_client and (models := context.job.options.models):
        options = LaunchOptions(
            propose_plan=ModelPlanner(context.model_client, models[0], context.call_log).propose_plan
        )

    archived_plan = load_launch_plan(context.parent_evidence)

    async def prepare_baseline() -> AppPreparation:
        if task.baseline is None:
            return AppPreparation(None)
        directory = context.task_directory / task.baseline
        return await prepare_app(directory, task.start, context.settings, context.resources, options)

    submission_options = replace(options, plan=archived_plan, allowed_stacks=task.stacks)
    preparation, baseline = await asyncio.gather(
        prepare_app(context.submission_directory, task.start, context.settings, context.resources, submission_options),
        prepare_baseline(),
    )
    if (plan := preparation.plan) and plan.has_steps:
        context.evidence_store.add_evidence(
            "plan", "Launch plan", plan.format_text(), facts=LaunchPlanFacts(launch_plan=plan)
        )
    if not (preparation.app or preparation.restriction):
        restriction = detect_surrogate_restriction(context.job.submission, preparation.log)
        preparation = replace(preparation, restriction=restriction)
    if preparation.restriction:
        store_startup_log(context.evidence_store, preparation)
    raise_for_restriction(preparation)
    return preparation, baseline


def raise_for_restriction(preparation: AppPreparation) -> None:
    """Raise `JudgingError`, with the remedy and an excerpt of the log, if a restriction kept the app from starting."""
    if restriction := preparation.restriction:
        message = f"{restriction.message}\n{summarize_log(preparation.log)}"
        raise JudgingError(message.strip(), error_code=restriction.error_code)


def store_startup_log(evidence_store: EvidenceStore, preparation: AppPreparation) -> Evidence:
    """Store the log of an app that did not start."""
    title = "Installing, building and starting the app"
    facts = BuildFacts(restriction=preparation.restriction.message if preparation.restriction else None)
    return evidence_store.add_evidence("build", title, preparation.log, proves=["static"], facts=facts)


def load_launch_plan(evidence: Iterable[Evidence]) -> LaunchPlan | None:
    """Return the launch plan in the `evidence` of a run, if it has one."""
    return next((LaunchPlanFacts.parse(item.facts).launch_plan for item in evidence if item.kind == "plan"), None)
