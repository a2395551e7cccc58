"""Detects a failure that may occur only because a secret was replaced by its surrogate.

The original value is never stored, so the app cannot be run with it for comparison. A submission can print these
errors deliberately. That leaves it unscored, which earns nothing.
"""

import re

from refuto.errors import DEPENDENCY_UNAVAILABLE
from refuto.evidence.app_protocol import Restriction
from refuto.evidence.secrets.surrogate_values import is_surrogate
from refuto.schema.run import StoredSubmission

_REPLACED_SECRET = Restriction(
    DEPENDENCY_UNAVAILABLE,
    "The app may need the original value of a secret that Refuto replaced. Name the value in the task, or set "
    "REFUTO_REDACT_SECRETS=false and submit again.",
)
_MAX_OUTPUT_LENGTH = 50_000
_KEY_ERROR_PATTERN = re.compile(
    r"\b(?:InvalidToken|InvalidTag|InvalidMessage|OperationError|BadPadding\w*|(?:Bad|Invalid)Signature\w*)\b"
    r"|(?i:(?:bad|cannot|can't|could not|couldn't|failed to|unable to) decrypt|decrypt\w* (?:failed|error)"
    r"|unable to authenticate data|Malformed UTF-8 data|padding is (?:incorrect|invalid)|file is not a database"
    r"|(?:bad|invalid) (?:signature|checksum|hmac)"
    r"|(?:signature|checksum|h?mac|integrity) (?:\w+ )?(?:mismatch|fail|does not match))"
)
"""The errors of data that was encrypted or signed with another key."""
_KEY_STORE_ERROR_PATTERN = re.compile(r"pkcs ?#?12|\bpfx\b|key ?store|not enough data", re.IGNORECASE)
_LOGIN_ERROR_PATTERN = re.compile(
    r"\bPOST \S+ 40[13]\b|(?:invalid|incorrect|wrong|bad) (?:\w+ ){0,3}(?:credentials|password|key|token)"
    r"|(?:password|key|token) (?:is )?(?:invalid|incorrect|wrong)|(?:login|sign.?in|authentication) failed",
    re.IGNORECASE,
)
_ERROR_WORD_PATTERN = re.compile(r"error|invalid|unknown|unsupported|unrecognized|malformed", re.IGNORECASE)
_VALUE_PATTERNS = (re.compile(r"""[^\s"'`]{6,}"""), re.compile(r"[\w+/-]{6,}"))


def detect_surrogate_restriction(submission: StoredSubmission, output: str) -> Restriction | None:
    """Return a restriction if the `output` of a failed start or witness indicates that the app rejected a surrogate."""
    is_restricted = submission.redactions and _has_surrogate_error(submission, output[-_MAX_OUTPUT_LENGTH:])
    return _REPLACED_SECRET if is_restricted else None


def _has_surrogate_error(submission: StoredSubmission, output: str) -> bool:
    has_key_store = any("key store" in redaction.kinds for redaction in submission.redactions)
    if _KEY_ERROR_PATTERN.search(output) or (has_key_store and _KEY_STORE_ERROR_PATTERN.search(output)):
        return True
    # A rejected login counts if a surrogate was entered, and any other error if its line quotes a surrogate.
    if not _LOGIN_ERROR_PATTERN.search(output):
        output = "\n".join(filter(_ERROR_WORD_PATTERN.search, output.splitlines()))
    values = {value for pattern in _VALUE_PATTERNS for value in pattern.findall(output)}
    return any(is_surrogate(value.encode(errors="replace")) for value in values)
