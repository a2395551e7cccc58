"""The flags `--estimate`, `--spending-cap` and `--batch-api`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from refuto.errors import InputError

if TYPE_CHECKING:
    from refuto.judge.engine import Engine
    from refuto.models.cost_estimate import PlannedCalls
    from refuto.schema.model_spec import ModelSpec
    from refuto.schema.run import Job

MIN_REPORTED_CALL_COUNT = 100
"""From this number of planned calls, the estimate is printed without `--estimate`."""

EstimateOption = Annotated[bool, typer.Option("--estimate", help="Print the estimated cost, and call no model.")]
SpendingCapOption = Annotated[
    float | None, typer.Option("--spending-cap", metavar="USD", help="Start no model call after spending this much.")
]
BatchApiOption = Annotated[
    bool, typer.Option("--batch-api", help="Use the providers' batch APIs: half the price, but it can take days.")
]


@dataclass(frozen=True)
class CostControl:
    """A command's cost flags. The command must also pass `spending_cap_usd` and `use_batch_api` to its `Engine`."""

    spending_cap_usd: float | None = None
    is_estimate_only: bool = False
    as_json: bool = False
    use_batch_api: bool = False

    def __post_init__(self) -> None:
        if self.spending_cap_usd is not None and not 0 < self.spending_cap_usd < math.inf:
            raise InputError(f"--spending-cap must be a number of dollars above 0, not {self.spending_cap_usd:g}.")

    async def review_jobs(self, engine: "Engine", jobs: Sequence["Job"]) -> None:
        """Call `review_plan` with the calls that `jobs` are expected to make."""
        from refuto.judge.cost_planning import plan_job_calls

        self.review_plan(await plan_job_calls(engine, jobs))

    def review_plan(self, plan: Sequence[tuple["ModelSpec", "PlannedCalls"]]) -> None:
        """Print the estimate of `plan`, on standard error if `plan` is large, before any call is made.

        Raises:
            typer.Exit: `is_estimate_only` is set. The estimate was printed on standard output.
            InputError: There is a spending cap, and a model in `plan` has no known price. Or `use_batch_api` is
                set, and no model in `plan` has a batch API.
        """
        from refuto.models.cost_estimate import estimate_usage, require_known_prices
        from refuto.models.providers import BATCH_CLIENT_CLASS_PATHS
        from refuto.service.reports.terminal_output import error_console, print_json

        if self.use_batch_api and plan and not any(spec.provider in BATCH_CLIENT_CLASS_PATHS for spec, _ in plan):
            raise InputError(f"--batch-api needs a model from one of: {', '.join(BATCH_CLIENT_CLASS_PATHS)}.")
        if self.spending_cap_usd:
            require_known_prices(spec for spec, _ in plan)
        if not self.is_estimate_only and sum(calls.count for _, calls in plan) < MIN_REPORTED_CALL_COUNT:
            return
        usage = estimate_usage(plan, use_batch_api=self.use_batch_api)
        cost = "price unknown" if usage.cost_usd is None else f"${usage.cost_usd:,.2f}"
        token_counts = f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens"
        summary = f"Estimate: {usage.calls:,} model calls, {token_counts}, {cost}"
        if not self.is_estimate_only:
            error_console.print(summary, soft_wrap=True)
            return
        if self.as_json:
            print_json(usage.model_dump(include={"calls", "input_tokens", "output_tokens", "cost_usd"}))
        else:
            print(summary)
        raise typer.Exit
