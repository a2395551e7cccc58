import json

import pytest

from refuto.audit.agreement.judge_agreement import measure_agreement
from refuto.audit.agreement.reference_labels import ReferenceLabel
from refuto.errors import InputError, TaskError
from refuto.schema.model_call_log import Usage
from tests.support.run_factory import VERDICTS_BY_LETTER, make_run


def make_labels(letters, task="t", **fields):
    return [
        ReferenceLabel(task=task, criterion=f"c{number}", label=VERDICTS_BY_LETTER[letter], **fields)
        for number, letter in enumerate(letters, start=1)
    ]


def measure_single_judge(labels, runs, **options):
    (agreement,) = measure_agreement(labels, runs, **options).judges
    return agreement


def get_metric_values(accuracy):
    return [estimate.value for _, estimate in accuracy]


def test_agreement_reports_metrics_before_and_after_refutation():
    usage = {"judge": Usage(calls=4, input_tokens=900), "refuter": Usage(calls=2, input_tokens=100)}
    run = make_run("t", "FFHPHPPPPP", initial="FHPPPPPPPP", usage=usage)
    agreement = measure_single_judge(make_labels("FFFFPPPPPP", note="A note."), [run])
    assert get_metric_values(agreement.figures.before) == pytest.approx([1, 0.5, 2 / 3, 0.8, 6 / 11])
    assert get_metric_values(agreement.figures.after) == pytest.approx([0.75, 0.75, 0.75, 0.8, 7 / 12])
    assert agreement.figures.change.recall.value == 0.25
    assert agreement.confusion_before["FAIL"] == {"PASS": 2, "PARTIAL": 1, "FAIL": 1}
    assert agreement.confusion_after["PASS"] == {"PASS": 5, "PARTIAL": 1, "FAIL": 0}
    assert [(case.criterion, case.effect) for case in agreement.changes] == [
        ("c2", "neither"),
        ("c3", "better"),
        ("c5", "worse"),
    ]
    assert [(case.criterion, case.note, case.rationale) for case in agreement.disagreements] == [
        ("c4", "A note.", "As seen."),
        ("c5", "A note.", "As seen."),
    ]
    assert (agreement.runs[0].usage.calls, agreement.runs[0].usage.input_tokens) == (6, 1000)


def test_agreement_intervals_resample_submissions_not_criteria():
    runs = [make_run("right", "F" * 50), make_run("wrong", "P" * 50)]
    recall = measure_single_judge(
        make_labels("F" * 50, "right") + make_labels("F" * 50, "wrong"), runs
    ).figures.after.recall
    assert (recall.value, recall.low, recall.high, recall.n) == (0.5, 0, 1, 2)


def test_all_pass_verdicts_give_null_precision_and_no_nan():
    report = measure_agreement(make_labels("FP"), [make_run("t", "PP")])
    assert get_metric_values(report.judges[0].figures.after) == [None, 0, 0, 0.5, 0]
    json.dumps(report.model_dump(), allow_nan=False)


def test_criterion_in_error_withholds_metrics_unless_partial_is_allowed():
    agreement = measure_single_judge(make_labels("FFP"), [make_run("t", "FEP")])
    assert (agreement.judged, agreement.labelled, agreement.figures, agreement.disagreements) == (2, 3, None, ())
    assert measure_single_judge(make_labels("FFP"), [make_run("t", "FEP")], allow_partial=True).figures.criteria == 2


def test_label_with_run_id_applies_to_every_judge_of_same_files():
    labelled_run = make_run("t", "P", submission="app")
    runs = [
        labelled_run,
        make_run("t", "F", submission="app", judge="google:g"),
        make_run("t", "F", submission="other"),
    ]
    report = measure_agreement(make_labels("F", run=labelled_run.id) + make_labels("F", run="absent"), runs)
    assert {agreement.judge: agreement.figures.after.recall.value for agreement in report.judges} == {
        "google:g": 1,
        "openai:gpt-x": 0,
    }
    assert (report.unmatched, report.unmatched_names) == (1, ("absent",))


def test_identical_files_under_two_names_count_once():
    runs = [make_run("t", "P", submission="x/app", tree="1"), make_run("t", "F", submission="y/app", tree="1")]
    agreement = measure_single_judge(make_labels("F"), runs)
    assert (agreement.labelled, agreement.figures.after.recall.value) == (1, 1)


def test_label_matches_submission_by_path_suffix_and_rejects_ambiguity():
    runs = [make_run("t", "F", submission="subs/s1.zip"), make_run("t", "P", submission="subs/xs1")]
    assert measure_single_judge(make_labels("F", "T", submission="S1"), runs).runs[0].run == runs[0].id
    with pytest.raises(TaskError, match="matches 2 different submissions"):
        measure_agreement(make_labels("F"), runs)


def test_unknown_criterion_unmatched_task_and_web_task_level_raise_errors():
    with pytest.raises(TaskError, match="no criterion 'c2'"):
        measure_agreement(make_labels("PP"), [make_run("t", "P")])
    with pytest.raises(InputError, match="None of the labels"):
        measure_agreement(make_labels("P", "other"), [make_run("t", "P")])
    with pytest.raises(TaskError, match="levels are for file tasks"):
        measure_agreement([ReferenceLabel(task="t", criterion="c1", label=1)], [make_run("t", "P")])


def test_file_task_levels_map_to_verdicts():
    labels = [ReferenceLabel(task="t", criterion=f"c{n + 1}", label=n) for n in range(5)]
    agreement = measure_single_judge(labels, [make_run("t", "FFHHP", kind="files")])
    assert [agreement.confusion_after[verdict][verdict] for verdict in ("FAIL", "PARTIAL", "PASS")] == [2, 2, 1]


def test_tied_labels_are_unresolved_until_final_label_is_added():
    tied_labels = make_labels("PFF", reviewer="x") + make_labels("PFP", reviewer="y")
    report = measure_agreement(tied_labels, [make_run("t", "PFF")])
    assert (report.unresolved, report.judges[0].labelled) == (1, 2)
    assert (report.reviewer_kappa.value, report.reviewer_kappa.n) == (pytest.approx(1 / 3), 3)
    final_label = ReferenceLabel(task="t", criterion="c3", label="PASS", reviewer="z", final=True)
    assert [
        case.criterion
        for case in measure_single_judge([final_label, *tied_labels], [make_run("t", "PFF")]).disagreements
    ] == ["c3"]


def test_sampled_labels_get_separate_metrics():
    labels = make_labels("FF")[:1] + make_labels("FF", sampled=True)[1:]
    agreement = measure_single_judge(labels, [make_run("t", "PF")])
    assert (agreement.figures.after.recall.value, agreement.sampled.after.recall.value) == (0.5, 1)


def test_self_preference_counts_only_labelled_failures():
    verdicts_by_model = {"openai:gpt-x": "PPPF", "openrouter/gpt-mini": "PPFF", "anthropic:claude-y": "PFFF"}
    runs = [
        make_run(f"t{n}", verdicts + "P", model=model) for n, (model, verdicts) in enumerate(verdicts_by_model.items())
    ]
    labels = [label for n in range(3) for label in make_labels("FFFFP", f"t{n}")]
    rates = {
        preference.kinship: (preference.own.value, preference.others.value, preference.gap.value)
        for preference in measure_single_judge(labels, runs).self_preference
    }
    assert rates == {"model": (0.75, 0.375, 0.375), "family": (0.625, 0.25, 0.375)}


def test_label_matches_submission_name_in_another_unicode_form():
    run = make_run("t", "P", submission="caf\u00e9")
    assert measure_single_judge(make_labels("P", submission="cafe\u0301"), [run]).judged == 1
