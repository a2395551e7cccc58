"""The values that the refuter tries in place of a witness's example."""

import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from itertools import count, cycle, islice, product

from refuto.refuter.probes.phrase_generator import PhraseGenerator
from refuto.schema.witness import InputDomain, InputValue, Witness, normalize_number
from refuto.utilities.template_sandbox import is_template

MIN_VALUE_SETS = 8
_EMAIL_NAMES = (
    "maya",
    "tom.baker",
    "li_wei",
    "ana-lucia",
    "sam+news",
    "j2",
    "noor.al.din",
    "olu1987",
    "kit",
    "p.novak",
)
_HOSTS = ("example.org", "mail.example.com", "example.co.uk", "my-shop.example.net")
_URL_PATHS = ("", "/", "/docs/start", "/?page=2&sort=new", "/a-b_c.html", "/notes#top", "/2027/01/04", "/caf%C3%A9")


def generate_value_sets(witness: Witness, seed: str, page_text: str = "") -> list[dict[str, InputValue]]:
    """At least eight sets other than the example, or all there are. `shown` is text that no value may be found in."""
    domains, example = witness.given, witness.example
    enumerations = [_enumerate_small_domain(domain) for domain in domains.values()]
    if all(enumerations) and math.prod(len(values) for values in enumerations) <= 2 * MIN_VALUE_SETS:
        combinations = (dict(zip(domains, row, strict=True)) for row in product(*enumerations))
        return [values for values in combinations if values != example]
    # Whole turns through the longest list of options, so that each has its true share of the sets.
    max_option_count = max((len(domain.options or "x") for domain in domains.values()), default=1)
    set_count = max_option_count * math.ceil(MIN_VALUE_SETS / max_option_count)
    phrase_generator = PhraseGenerator(f"{page_text}\n{get_witness_text(witness)}", _extract_literals(witness))
    value_sets: list[dict[str, InputValue]] = []
    for attempt in range(4):
        columns = [
            _generate_values(domain, random.Random(f"{seed}/{name}/{attempt}"), phrase_generator)
            for name, domain in domains.items()
        ]
        for row in islice(zip(*columns, strict=False), set_count):
            values = dict(zip(domains, row, strict=True))
            if values != example and values not in value_sets and len(value_sets) < set_count:
                value_sets.append(values)
        if len(value_sets) >= MIN_VALUE_SETS:
            break
    return value_sets


def get_witness_text(witness: Witness) -> str:
    texts = [text for step in witness.steps for text in step.list_strings()]
    return "\n".join([*texts, *map(str, witness.example.values())])


def get_grid_value(domain: InputDomain, grid_index: int) -> InputValue:
    """The number that lies so many steps above the lowest."""
    return normalize_number(float(Decimal(str(domain.min)) + grid_index * Decimal(str(domain.step or 1))))


def get_grid_index(domain: InputDomain, number: InputValue | None) -> int:
    return int((Decimal(str(number)) - Decimal(str(domain.min))) / Decimal(str(domain.step or 1)))


def _extract_literals(witness: Witness) -> list[str]:
    """What the witness looks for. A value with one of these in it would make a target match twice."""
    strings = (text for step in witness.steps for text in step.list_strings())
    fragments = (
        fragment
        for text in strings
        for fragment in (re.split(r"\{[{%].*?[%}]\}", text) if is_template(text) else [text])
    )
    return [fragment.strip() for fragment in fragments if len(fragment.strip()) > 1 and any(map(str.isalpha, fragment))]


def _enumerate_small_domain(domain: InputDomain) -> Sequence[InputValue]:
    """All the values of a kind, where they are few."""
    if domain.options:
        return list(dict.fromkeys(domain.options))
    if domain.min is not None and (last_index := get_grid_index(domain, domain.max)) <= 2 * MIN_VALUE_SETS:
        return [get_grid_value(domain, grid_index) for grid_index in range(last_index + 1)]
    return []


def _generate_values(
    domain: InputDomain, rng: random.Random, phrase_generator: PhraseGenerator
) -> Iterator[InputValue]:
    if domain.options:
        other_options = [option for option in domain.options if option != domain.example]
        return cycle([*rng.sample(other_options, len(other_options)), domain.example])
    if domain.min is not None:
        return _generate_numbers(domain, rng)
    if domain.format:
        formatted_values = (_FORMAT_GENERATORS[domain.format](str(domain.example), index, rng) for index in count())
        return (
            value if len(value) <= (domain.max_length or len(value)) else domain.example for value in formatted_values
        )
    return phrase_generator.generate_phrases(str(domain.example), domain.max_length or 40, rng)


def _generate_numbers(domain: InputDomain, rng: random.Random) -> Iterator[InputValue]:
    """Both ends, then one from each sixth of the range. Every other one is whole, as so many that people type are."""
    last_index = get_grid_index(domain, domain.max)
    yield from (get_grid_value(domain, 0), get_grid_value(domain, last_index))
    for index, band in enumerate(cycle(rng.sample(range(6), 6))):
        grid_indexes = [rng.randint(last_index * band // 6, last_index * (band + 1) // 6) for _ in range(20)]
        if index % 2 == 0:
            grid_indexes = [
                get_grid_index(domain, math.ceil(float(get_grid_value(domain, grid_index))))
                for grid_index in grid_indexes
            ]
        values = [get_grid_value(domain, min(grid_index, last_index)) for grid_index in grid_indexes]
        candidates = [value for value in values if value not in (domain.example, domain.min, domain.max)] or values
        yield next((value for value in candidates if isinstance(value, int) == (index % 2 == 0)), candidates[0])


def _generate_date(example: str, index: int, rng: random.Random) -> str:
    """Within the year after the example, or before it if it is long past: a due date stays due, a birthday past."""
    try:
        start = date.fromisoformat(example)
    except ValueError:
        start = date(2030, 6, 15)
    direction = -1 if start.year < 2020 or start.year > 9000 else 1
    day = start + direction * timedelta(days=32 + 41 * (index % 8) + rng.randrange(10))
    boundary_dates = {1: day.replace(day=1), 2: day.replace(day=1) - timedelta(days=1)}
    return boundary_dates.get(index % 8, day).isoformat()


def _generate_time(example: str, index: int, rng: random.Random) -> str:
    hour = (0, 12, 23, 9, 13, 7, 18, 10)[index % 8]
    minute = (5, 0, 59)[index] if index < 3 else rng.randrange(60)
    return f"{hour:02}:{minute:02}{example[5:] if re.fullmatch(r'[0-9:]{8}', example) else ''}"


def _generate_phone(example: str, _: int, rng: random.Random) -> str:
    """The example's country, area and punctuation, with other last digits."""
    digit_indexes = [index for index, character in enumerate(example) if character.isdigit()][-4:]
    return "".join(
        str(rng.randrange(10)) if index in digit_indexes else character for index, character in enumerate(example)
    )


_FORMAT_GENERATORS: dict[str, Callable[[str, int, random.Random], str]] = {
    "email": lambda _, turn, chance: (
        f"{_EMAIL_NAMES[turn % len(_EMAIL_NAMES)]}{chance.randrange(10, 99)}@{_HOSTS[turn % 4]}"
    ),
    "url": lambda _, turn, chance: f"https://w{chance.randrange(10, 99)}.{_HOSTS[turn % 4]}{_URL_PATHS[turn % 8]}",
    "date": _generate_date,
    "time": _generate_time,
    "phone": _generate_phone,
}
