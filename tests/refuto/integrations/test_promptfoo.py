import pytest

from refuto.errors import InputError, JudgingError
from refuto.integrations.promptfoo import get_assert, get_transform
from tests.support.greeter_app import HEADING_HTML, WORKING_HTML


def test_the_assertion_reads_what_the_transform_judged(service):
    context = {"vars": {"refuto_task": "greeter"}}
    judged = get_transform(HEADING_HTML, context)
    result = get_assert(judged, context)
    assert (result["pass"], result["score"], result["named_scores"]["full_pass"]) == (False, 0.5, 0)
    assert "FAIL greets: The button greets." in result["reason"]
    assert get_assert(judged, {**context, "config": {"threshold": 0.5}})["pass"]


def test_a_failed_judging_is_raised_in_the_transform(service):
    with pytest.raises(JudgingError):
        get_transform(WORKING_HTML, {"vars": {"refuto_task": "broken"}})


def test_the_assertion_alone_says_what_it_lacks():
    with pytest.raises(InputError, match="needs a `transform`"):
        get_assert(WORKING_HTML, {"vars": {"refuto_task": "greeter"}})
