import pytest

from refuto.evidence.secrets.surrogate_failures import detect_surrogate_restriction
from refuto.evidence.secrets.surrogate_values import create_surrogate, is_surrogate
from refuto.schema.run import Redaction, StoredSubmission
from tests.support.dummy_secrets import make_token

SURROGATE = create_surrogate(b"Adm1n-pass!").decode()
UNREDACTED = StoredSubmission(name="app", tree="")
REDACTED = StoredSubmission(name="app", tree="", redactions=(Redaction(path=".env", kinds=("password",), count=1),))


@pytest.mark.parametrize(
    "output",
    [
        "Error: error:1C800064:Provider routines::bad decrypt",
        "    raise InvalidToken\ncryptography.fernet.InvalidToken",
        f'step 2: fill {{"value": "{SURROGATE}"}} -> ok\nRequest: POST /login 401',
        f'step 2: fill {{"value": "{SURROGATE}"}} -> ok\n+- alert: Incorrect username or password',
        f"Error: unknown strategy {SURROGATE}",
    ],
)
def test_rejected_key_is_an_error_only_if_a_secret_was_replaced(output):
    assert detect_surrogate_restriction(UNREDACTED, output) is None
    assert "REFUTO_REDACT_SECRETS" in detect_surrogate_restriction(REDACTED, output).message


@pytest.mark.parametrize(
    "output",
    [
        f"Starting with {SURROGATE}\nSyntaxError: Unexpected token '}}'",
        f'step 2: fill {{"value": "{SURROGATE}"}} -> ok\nRequest: GET /me 401\nstep 5: expect -> FAILED',
        'step 2: fill {"value": "guessed1"} -> ok\nRequest: POST /login 401',
        "Error: ------ sk_live_ not enough data",
    ],
)
def test_unrelated_failure_is_the_submissions(output):
    assert detect_surrogate_restriction(REDACTED, output) is None


def test_only_surrogates_are_recognized():
    secrets = [make_token(seed, 8 + seed).encode() for seed in range(30)]
    assert all(is_surrogate(create_surrogate(secret)) and not is_surrogate(secret) for secret in secrets)
