"""An agreement report, laid out as tables."""

from collections.abc import Iterator, Sequence

from refuto.audit.agreement.accuracy_metrics import VERDICT_ORDER, AccuracyMetrics, RefutationAccuracy
from refuto.audit.agreement.judge_agreement import AgreementCase, AgreementReport, JudgeAgreement
from refuto.schema.model_call_log import Usage
from refuto.service.reports.comparison.table_model import (
    ReportTable,
    TableCell,
    TableRow,
    format_count,
    format_dollars,
    format_percent,
    format_ratio,
    format_truncated_list,
)


def build_agreement_tables(report: AgreementReport) -> list[ReportTable]:
    return [table for judge in report.judges for table in _build_judge_tables(judge) if table.rows]


def format_agreement_summary(report: AgreementReport) -> str:
    sentences = [f"{report.labels:,} labels."]
    if report.unmatched:
        sentences.append(
            f"{report.unmatched:,} are about none of the runs: {format_truncated_list(report.unmatched_names, 5)}."
        )
    if report.unresolved:
        sentences.append(f"{report.unresolved:,} criteria are left out because their reviewers are split.")
    if report.reviewer_kappa.n:
        kappa = format_ratio(report.reviewer_kappa)
        sentences.append(f"Reviewers' kappa on {report.reviewer_kappa.n:,} criteria: {kappa.text} {kappa.interval}")
    return " ".join(sentences)


def _build_judge_tables(judge: JudgeAgreement) -> Iterator[ReportTable]:
    note = "Of the failing class, in percent; PARTIAL counts as failing. 95% intervals resample whole submissions."
    if judge.figures is None:
        note = "No figures, because the judging of some criteria failed. --partial leaves those out."
    yield _build_accuracy_table(f"{judge.judge}: {judge.judged:,} of {judge.labelled:,} judged", judge.figures, note)
    if judge.sampled:
        title = f"The random sample of undisputed criteria alone ({judge.sampled.criteria:,})"
        yield _build_accuracy_table(
            title, judge.sampled, "The other labels of a review queue lean towards the hard cases."
        )
    yield _build_confusion_table(judge)
    effects = [case.effect for case in judge.changes]
    effect_counts = ", ".join(f"{effects.count(effect)} {effect}" for effect in ("better", "worse", "neither"))
    yield ReportTable(
        f"What the refuter changed: {effect_counts}",
        ["Criterion", "Label", "Verdict", "Effect", "Findings"],
        [
            TableRow(
                [
                    _format_case_location(case),
                    case.label,
                    _format_verdict_change(case),
                    str(case.effect),
                    "\n".join(case.findings),
                ]
            )
            for case in judge.changes
        ],
    )
    yield ReportTable(
        "Self-preference",
        ["Kin", "Own", "Others", "Gap"],
        [
            TableRow(
                [
                    f"same {bias.kinship}",
                    format_percent(bias.own),
                    format_percent(bias.others),
                    format_percent(bias.gap, signed=True),
                ]
            )
            for bias in judge.self_preference
        ],
        "The percentage of labelled failures that the judge passed, by who made the submission.",
    )
    yield _build_usage_table(judge)
    yield ReportTable(
        f"Disagreements: {len(judge.disagreements)}",
        ["Criterion", "Label", "Verdict"],
        [TableRow(_format_disagreement(case)) for case in judge.disagreements],
    )


def _build_accuracy_table(title: str, accuracy: RefutationAccuracy | None, note: str) -> ReportTable:
    def format_metrics(metrics: AccuracyMetrics, signed: bool = False) -> list[TableCell]:
        rates = (metrics.precision, metrics.recall, metrics.f1, metrics.accuracy)
        return [*(format_percent(rate, signed) for rate in rates), format_ratio(metrics.kappa, signed)]

    rows = [TableRow(["Before and after", *[format_percent(None)] * 5])]
    if accuracy:
        rows = [
            TableRow(["Before", *format_metrics(accuracy.before)]),
            TableRow(["After", *format_metrics(accuracy.after)]),
        ]
        rows.append(TableRow(["Change", *format_metrics(accuracy.change, signed=True)]))
    return ReportTable(title, ["Refutation", "Precision", "Recall", "F1", "Accuracy", "Kappa"], rows, note)


def _build_confusion_table(judge: JudgeAgreement) -> ReportTable:
    rows = [
        TableRow(
            [
                label,
                *(
                    TableCell(f"{initial_counts[verdict]} → {judge.confusion_after[label][verdict]}")
                    for verdict in VERDICT_ORDER
                ),
            ]
        )
        for label, initial_counts in judge.confusion_before.items()
        if any(initial_counts.values())
    ]
    columns = ["Label", *(f"Judged {verdict}" for verdict in VERDICT_ORDER)]
    return ReportTable("Confusion", columns, rows, "Criteria before → after refutation.")


def _build_usage_table(judge: JudgeAgreement) -> ReportTable:
    def format_usage_cells(usage: Usage) -> list[TableCell]:
        return [
            *map(format_count, (usage.calls, usage.replayed, usage.input_tokens, usage.output_tokens)),
            format_dollars(usage.cost_usd),
        ]

    runs_with_calls = [run for run in judge.runs if run.usage.calls or run.usage.replayed]
    rows = [TableRow([run.task, run.run, *format_usage_cells(run.usage)]) for run in runs_with_calls]
    if rows:
        rows.append(
            TableRow(
                [
                    "Total",
                    f"{len(runs_with_calls)} runs",
                    *format_usage_cells(Usage.sum_usages(run.usage for run in runs_with_calls)),
                ]
            )
        )
    return ReportTable("Model use", ["Task", "Run", "Calls", "Replayed", "Tokens in", "Tokens out", "Cost"], rows)


def _format_case_location(case: AgreementCase) -> str:
    return f"{case.task} {case.criterion}\n{case.text}\nrun {case.run}"


def _format_verdict_change(case: AgreementCase) -> str:
    return case.verdict if case.initial == case.verdict else f"{case.initial} → {case.verdict}"


def _format_disagreement(case: AgreementCase) -> Sequence[str]:
    columns = ([case.label, case.note], [_format_verdict_change(case), case.rationale, *case.findings])
    return [_format_case_location(case), *("\n".join(filter(None, lines)) for lines in columns)]
