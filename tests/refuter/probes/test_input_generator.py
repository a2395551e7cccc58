import re
from datetime import date, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.refuter.probes.counterexample_shrinking import shrink_counterexample
from refuto.refuter.probes.input_generator import generate_value_sets
from refuto.schema.witness import Witness


def make_witness(**domains):
    return Witness.model_validate({"given": domains, "steps": [{"click": {"role": "button", "name": "Add oak"}}]})


def generate_values(domain, seed="s", page_text=""):
    return [values["v"] for values in generate_value_sets(make_witness(v=domain), seed, page_text)]


def test_text_values_cover_each_trait_once():
    values = generate_values({"example": "Buy milk"})
    for trait in (r"\d", "'", "&", ",", "[À-ÿ]", "[一-鿿]", "^.{40}$"):
        assert sum(bool(re.search(trait, value)) for value in values) == 1, trait


@settings(max_examples=60)
@given(st.integers(2, 300), st.text(max_size=5), st.sampled_from(["Ab", "ab", "AB"]))
def test_text_values_are_distinct_single_lines_within_max_length(max_length, seed, example):
    value_sets = generate_value_sets(
        make_witness(a={"example": example, "max_length": max_length}, b={"example": "Cd"}), seed, "Hazel and Ivy"
    )
    assert len(value_sets) >= 8
    for values in value_sets:
        assert values["a"].casefold() not in values["b"].casefold()
        assert 0 < len(values["a"]) <= max_length
        for value in values.values():
            assert value == " ".join(value.split())
            assert not re.search(r'["\\<]', value)
            assert value.casefold() not in "hazel and ivy add oak"


@settings(max_examples=100)
@given(
    st.integers(-500, 500), st.integers(1, 10**6), st.sampled_from([1, 5, 0.5, 0.25, 0.1, 0.01]), st.text(max_size=3)
)
def test_numeric_values_are_on_step_grid_and_include_maximum(minimum, step_count, step, seed):
    maximum = float(minimum + step_count * Decimal(str(step)))
    values = generate_values({"example": minimum, "min": minimum, "max": maximum, "step": step}, seed)
    assert maximum in values
    assert len(set(values)) == len(values) >= min(8, step_count)
    for value in values:
        assert minimum < value <= maximum
        assert (Decimal(str(value)) - minimum) % Decimal(str(step)) == 0
        assert isinstance(value, int) == (value == int(value))


def test_about_half_of_decimal_domain_values_are_integers():
    values = generate_values({"example": 80, "min": 1, "max": 500, "step": 0.01})
    assert 3 <= sum(isinstance(value, float) for value in values) <= 4


def test_small_domains_are_enumerated_exhaustively():
    value_sets = generate_value_sets(
        make_witness(a={"example": "S", "options": ["S", "M"]}, b={"example": 1, "min": 1, "max": 3}), "s"
    )
    assert sorted((values["a"], values["b"]) for values in value_sets) == [
        ("M", 1),
        ("M", 2),
        ("M", 3),
        ("S", 2),
        ("S", 3),
    ]


def test_long_option_list_is_fully_covered():
    options = [f"o{number}" for number in range(30)]
    assert set(generate_values({"example": "o0", "options": options})) == set(options[1:])


@pytest.mark.parametrize(
    ("value_format", "example", "is_valid"),
    [
        ("email", "a@b.co", re.compile(r"[\w.+-]+@[\w.-]+\.\w+").fullmatch),
        ("url", "https://a.co", re.compile(r"https://[\w.-]+(/\S*)?").fullmatch),
        ("date", "2031-05-06", lambda value: date.fromisoformat(value) > date(2031, 5, 6)),
        ("date", "1990-05-06", lambda value: date.fromisoformat(value) < date(1990, 5, 6)),
        ("time", "07:30", lambda value: time.fromisoformat(value).isoformat("minutes") == value),
        ("phone", "+1 (555) 010-2000", re.compile(r"\+1 \(555\) 010-\d{4}").fullmatch),
    ],
)
def test_formatted_values_are_valid_and_distinct(value_format, example, is_valid):
    values = generate_values({"example": example, "format": value_format})
    assert len(set(values)) >= 8
    assert all(map(is_valid, values))


def test_values_are_determined_by_seed():
    domain = {"example": "Buy milk"}
    assert generate_values(domain, "a") == generate_values(domain, "a") != generate_values(domain, "b")


async def test_shrink_counterexample_keeps_only_failing_part():
    async def is_failing(values):
        return "'" in values["name"]

    two_input_witness = make_witness(name={"example": "Ada"}, bill={"example": 80, "min": 1, "max": 500, "step": 0.01})
    counterexample = {"name": "Red Fern's Big Day", "bill": 317.26}
    assert await shrink_counterexample(two_input_witness, counterexample, "", is_failing) == {
        "name": "Fern's",
        "bill": 80,
    }
