"""Prepares the rows of the run list. Rendering dominates that page's time, and most cells repeat between rows."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup

from refuto.api import RunInfo, RunQuery
from refuto.schema.run import get_primary_score
from refuto.service.pages.page_rendering import get_page_environment

_MAX_LABEL_COLUMNS = 4
_MAX_SHOWN_FAILURES = 2


class RunListRow(NamedTuple):
    """A run, and the HTML of its cached cells."""

    run: RunInfo
    timestamp: str
    subtitle: Markup
    score: Markup
    failures: Markup
    labels: Markup


def select_label_columns(runs: Sequence[RunInfo], query: RunQuery) -> list[str]:
    """Return `agent`, and the other label keys to show: the one that `query` sorts by and the most frequent ones."""
    sort_key = query.sort.partition("label:")[2]
    frequent_keys = [key for key, _ in Counter(key for run in runs for key in run.labels).most_common()]
    keys = list(dict.fromkeys(filter(None, ["agent", sort_key, *frequent_keys])))[:_MAX_LABEL_COLUMNS]
    return [keys[0], *sorted(keys[1:])]


def build_row(run: RunInfo, label_keys: Sequence[str], url: str, show_batch: bool) -> RunListRow:
    """Build the row of `run`. Its links append a filter to `url`, which must end with `?` or `&`."""
    failed_ids = run.failed or []
    batch_link = _render_cell("render_batch_link", run.batch) if run.batch and show_batch else ""
    return RunListRow(
        run,
        run.created_at.isoformat(timespec="seconds"),
        Markup(f"{batch_link}{_render_cell('render_subtitle', url, run.task, tuple(run.models))}"),
        _render_cell("render_score", run.score, get_primary_score(run.kind, run.scores)),
        _render_cell(
            "render_failures", url, tuple(failed_ids[:_MAX_SHOWN_FAILURES]), len(failed_ids) - _MAX_SHOWN_FAILURES
        ),
        Markup("".join([_render_cell("render_label", url, key, run.labels.get(key)) for key in label_keys])),
    )


@lru_cache(maxsize=4096)
def _render_cell(macro_name: str, *arguments: Hashable) -> Markup:
    """Render an autoescaping macro of `run_cell_macros.html`."""
    return Markup(getattr(get_page_environment().get_template("run_cell_macros.html").module, macro_name)(*arguments))
