"""Whether a judge lets the failures of its own model, or its own family, pass more often than others'."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, get_args

from refuto.audit.agreement.label_matching import LabelledCriterion
from refuto.audit.leaderboard.run_grouping import group_by
from refuto.rubrics.scoring.bootstrap_intervals import Estimate, bootstrap_estimates
from refuto.schema.base_models import FrozenModel
from refuto.schema.model_spec import Provider

ModelRelation = Literal["model", "family"]


class SelfPreference(FrozenModel):
    """The share of labelled failures that the judge passed, before refutation.

    Only failures count, so a model whose work is simply better does not look favoured.
    """

    kinship: ModelRelation
    """`model`: the judge itself made the submission. `family`: a model whose name starts with the same word."""
    own: Estimate
    """Among its kin's submissions."""
    others: Estimate
    """Among other models' submissions."""
    gap: Estimate
    """Own less others. Above zero, the judge favours its kin."""


def measure_self_preference(criteria: Sequence[LabelledCriterion]) -> list[SelfPreference]:
    """For one judge's items. Needs labelled failures on both sides, from runs with a `model` label."""
    failures = [
        criterion
        for criterion in criteria
        if criterion.label != "PASS" and criterion.result and criterion.run.job.labels.get("model")
    ]
    key_functions: dict[ModelRelation, Callable[[str], str]] = {
        "model": _normalize_model_name,
        "family": _get_model_family,
    }
    preferences = []
    for relation, get_key in key_functions.items():
        rows = [
            _count_missed_failures(run_failures, get_key)
            for run_failures in group_by(failures, lambda criterion: criterion.run.id).values()
        ]
        if any(row[1] for row in rows) and any(row[3] for row in rows):
            own_rate, other_rate, difference = bootstrap_estimates(
                rows,
                lambda own_passed, own_total, other_passed, other_total: [
                    own_passed / own_total,
                    other_passed / other_total,
                    own_passed / own_total - other_passed / other_total,
                ],
            )
            preferences.append(SelfPreference(kinship=relation, own=own_rate, others=other_rate, gap=difference))
    return preferences


def _count_missed_failures(failures: Sequence[LabelledCriterion], get_key: Callable[[str], str]) -> list[int]:
    """One run's failures passed and failures in all, under its kin's columns or the others'."""
    job = failures[0].run.job
    counts = [
        sum(bool(criterion.result and criterion.result.initial == "PASS") for criterion in failures),
        len(failures),
    ]
    is_related = get_key(job.labels["model"]) in {get_key(str(judge)) for judge in job.options.models}
    return [*counts, 0, 0] if is_related else [0, 0, *counts]


def _normalize_model_name(name: str) -> str:
    provider, _, model_name = name.partition(":")
    return (model_name if provider in get_args(Provider) else name).rpartition("/")[2].lower()


def _get_model_family(name: str) -> str:
    return re.split(r"[^a-z]", _normalize_model_name(name))[0] or _normalize_model_name(name)
