"""Makes a counterexample as simple as it can be while it fails in the same way."""

from collections.abc import Awaitable, Callable, Iterator

from refuto.refuter.probes.input_generator import get_grid_index, get_grid_value, get_witness_text
from refuto.schema.witness import InputDomain, InputValue, InputValues, Witness

MAX_SHRINK_RUNS = 8


def calculate_complexity(witness: Witness, values: InputValues) -> tuple[int, int]:
    changed_values = [value for name, value in values.items() if value != witness.example[name]]
    return len(changed_values), sum(len(str(value)) for value in changed_values)


async def shrink_counterexample(
    witness: Witness, values: InputValues, page_text: str, is_failing: Callable[[InputValues], Awaitable[bool]]
) -> InputValues:
    """Put values back to the example, then drop words and round numbers, for as long as `fails` holds."""
    tested_values, page_text = [witness.example, values], f"{page_text}\n{get_witness_text(witness)}".casefold()
    while len(tested_values) < MAX_SHRINK_RUNS + 2:
        candidate = next(
            (
                simpler_values
                for simpler_values in _iter_simpler_value_sets(witness, values, page_text)
                if simpler_values not in tested_values
            ),
            None,
        )
        if candidate is None:
            break
        tested_values.append(candidate)
        if await is_failing(candidate):
            values = candidate
    return values


def _iter_simpler_value_sets(witness: Witness, values: InputValues, page_text: str) -> Iterator[InputValues]:
    changed_names = [name for name in values if values[name] != witness.example[name]]
    for name in changed_names:
        yield {**values, name: witness.example[name]}
    for name in changed_names:
        for value in _iter_simpler_values(witness.given[name], values[name]):
            if not isinstance(value, str) or value.casefold() not in page_text:
                yield {**values, name: value}


def _iter_simpler_values(domain: InputDomain, value: InputValue) -> Iterator[InputValue]:
    if domain.min is not None and domain.max is not None:
        for digits in (-2, -1, 0, 1):
            if domain.min <= (rounded := round(float(value), digits)) <= domain.max:
                grid_value = get_grid_value(domain, get_grid_index(domain, rounded))
                if grid_value == rounded and len(str(grid_value).rstrip("0")) < len(str(value).rstrip("0")):
                    yield grid_value
    elif isinstance(value, str) and not domain.options and not domain.format:
        words = value.split()
        for word_subset in (words[: len(words) // 2], words[len(words) // 2 :], words[:-1], words[1:]):
            # Still something that a person would type.
            if (
                word_subset
                and word_subset[0][0].isalpha()
                and word_subset[-1][-1].isalnum()
                and len(" ".join(word_subset)) > 2
            ):
                yield " ".join(word_subset)
