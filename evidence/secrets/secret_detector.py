"""Finds secret values by their format, by the name that they are assigned to, and by the file that contains them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

_MIN_SECRET_LENGTH, _MAX_SECRET_LENGTH = 6, 16_384
_MIN_LITERAL_LENGTH = 12
"""Outside configuration files, shorter literals are usually the demo accounts that the app's tests sign in with."""

_ENV_FILE_PATTERN = re.compile(r"(.*\.)?(env|envrc|flaskenv)([.-].*)?|\.dev\.vars", re.IGNORECASE)
_CONFIG_FILE_PATTERN = re.compile(
    r"[._](npm|yarn|pypi|net)rc.*|\.pgpass|dockerfile.*|.*\.(ini|cfg|conf|toml|tfvars|tfstate)"
    r"|.*(credential|secret|config|settings|compose|application|database|auth|token)[^.]*(\..*)?",
    re.IGNORECASE,
)
_TEMPLATE_FILE_PATTERN = re.compile(r".*[._-](example|sample|template|dist)(\..*)?|.*\.(md|csv|tsv)", re.IGNORECASE)
_KEY_FILE_PATTERN = re.compile(r"(^|/)\.?secrets/|(key|token|secret|password)s?(\.txt)?$", re.IGNORECASE)
_CODE_SUFFIXES = "js mjs cjs jsx ts mts tsx vue svelte astro html htm css py rb php go rs java kt cs swift c cpp map"

_SECRET_WORDS = "secret|token|password|passwd|passphrase|pwd|pass|credential|auth|salt|key"
_SECRET_NAME_PATTERN = re.compile(rf"(?:{_SECRET_WORDS})s?(?:_|\d|$)")
_CREDENTIAL_NAME_PATTERN = re.compile(
    r"(?:secret|token|password|passwd|(?:^|_)(?:pwd|pass)|(?:api|secret|access|private|signing|encryption|master)_?key)"
    r"(?:_base)?_?\d*$"
)
_METADATA_NAME_PATTERN = re.compile(
    r"_(?:url|uri|path|file|dir|name|type|id|ids|hash|length|size|ttl|in|expiry|expiration|lifetime|timeout|header|prefix"
    r"|algorithm|host|domain|mode|provider|label|hint|user|username|email|issuer|audience|version|rounds|format|regex)$"
    r"|(?:public|sort|primary|foreign|partition|storage|cache)_?keys?$"
)
_PLACEHOLDER_PATTERN = re.compile(
    rb"[$%<].*[}%>]|\$[A-Z_]+|.*(?:\$\{|\{\{|\$\(|-----BEGIN|://|\.\.\.).*|[.~]{1,2}/.*|/?[A-Za-z_/-]+\.[a-z0-9]{2,4}"
    rb"|(?=\D*+\Z).*(?i:(?<![a-z])(?:your|here|change|replace|placeholder|example|insert|todo)|xxx|\*\*\*).*",
    re.DOTALL,
)
_LABEL_PATTERN = re.compile(rb"[A-Z][a-z]+[:?]?|(?=\D*+\Z).*[\x80-\xff].*|#\w+")
"""A translated label or a colour, as in `auth.json` or `tokens.json`."""
_SINGLE_TOKEN_PATTERN = re.compile(rb"\s*([\w+/=.!@#-]+)\s*")
_PASSWORD_HASH_PATTERN = re.compile(rb"(?:\$2[abxy]|\$argon2|\$?pbkdf2|\$?scrypt).*\$.*")
_HEX_DIGEST_PATTERN = re.compile(rb"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}")
_RANDOM_RUN_PATTERN = re.compile(rb"[\w+=-]{16,}")

_ENV_ASSIGNMENT_PATTERN = re.compile(
    rb"""^[ \t#]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*"""
    rb"""(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*)'|(\S++(?:[ \t]++[^\s#]\S*+)*+))""",
    re.MULTILINE,
)
_ASSIGNMENT_PATTERN = re.compile(
    rb"(?i:" + _SECRET_WORDS.encode() + rb")[\w-]{0,30}+(?P<operator>"
    rb"""(?:["']?,\s{0,40}+|["']?\s{1,40}+)["']?(?i:value)["']?[ ]?[:=]|"""  # As sibling fields.
    rb"""\\?["']?[\])]?[ \t]{0,20}(?::[ ]?\w{1,20}[ ]=|:=|=>|[:=>]|\|\||\?\?|or\b)|(?<=[A-Z])["'],)[ \t]{0,20}"""
    rb"""(?=\\?["'`](?P<quoted>[^\s"'`\\]{6,4096}+)\\?["'`]|(?P<bare>[^\s"'`\\,;&<(){}\[\]]{6,1024}+(?!\()))"""
)
_NAME_SUFFIX_PATTERN = re.compile(rb"[\w-]*$")
_URL_PASSWORD_PATTERN = re.compile(rb"""://[^\s:/@"'`]{0,200}+:([^\s/"'`\\]{6,200})@[\w\[]""")
_AUTHORIZATION_PATTERN = re.compile(rb"(?:Bearer|Basic) ([\w+/=.~-]{16,})")
_LOGIN_FILE_PATTERNS = {
    ".netrc": re.compile(rb"\bpassword\s+(\S+)"),
    "_netrc": re.compile(rb"\bpassword\s+(\S+)"),
    ".pgpass": re.compile(rb"^(?:[^:\n]*:){4}(\S+)", re.MULTILINE),
}
_scanner_lock = Lock()


@dataclass(frozen=True)
class DetectedSecret:
    """A secret value in a file."""

    value: bytes
    kind: str
    """The rule that matched. It contains no submitted text."""
    offset: int | None = None
    """The position of `value`. It can be None if `value` is a random token, which is a secret at every position."""


def is_source_code(path: str) -> bool:
    return PurePosixPath(path).suffix[1:].lower() in _CODE_SUFFIXES.split()


def has_digit_and_letter(value: bytes) -> bool:
    return bool(re.search(rb"\d", value) and re.search(rb"[A-Za-z]", value))


def find_secrets(path: str, content: bytes) -> list[DetectedSecret]:
    """Return the secrets in `content`, which is the file at the relative `path`. A secret can be listed twice."""
    name = PurePosixPath(path).name
    can_be_config = not (is_source_code(path) or _TEMPLATE_FILE_PATTERN.fullmatch(name))
    is_config = can_be_config and bool(_CONFIG_FILE_PATTERN.fullmatch(name))
    secrets = [*_find_known_tokens(content)]
    if can_be_config and _ENV_FILE_PATTERN.fullmatch(name):
        secrets += _find_env_values(content)
    if can_be_config and _KEY_FILE_PATTERN.search(path) and (match := _SINGLE_TOKEN_PATTERN.fullmatch(content)):
        secrets.append(DetectedSecret(match[1], "key file", match.start(1)))
    for pattern in filter(None, [_URL_PASSWORD_PATTERN, _LOGIN_FILE_PATTERNS.get(name)]):
        secrets += [DetectedSecret(match[1], "password", match.start(1)) for match in pattern.finditer(content)]
    tokens = filter(has_digit_and_letter, _AUTHORIZATION_PATTERN.findall(content))
    secrets += [DetectedSecret(token, "token") for token in tokens]
    secrets += _find_assignments(content, is_config, is_source_code(path))
    return [
        secret
        for secret in secrets
        if _MIN_SECRET_LENGTH <= len(secret.value) <= _MAX_SECRET_LENGTH
        and not (_PLACEHOLDER_PATTERN.fullmatch(secret.value) or _PASSWORD_HASH_PATTERN.fullmatch(secret.value))
    ]


def _find_env_values(content: bytes) -> Iterator[DetectedSecret]:
    kind = "environment variable"
    for match in _ENV_ASSIGNMENT_PATTERN.finditer(content):
        value_group = match.lastindex or 0
        name, value = _normalize_name(match[1]), match[value_group]
        is_random = bool(re.fullmatch(rb"[\w+/=.-]+", value)) and any(
            map(has_digit_and_letter, re.findall(rb"[A-Za-z0-9]{20,}", value))
        )
        if not (_is_secret_setting(name, value) or (is_random and not _METADATA_NAME_PATTERN.search(name))):
            continue
        if value.startswith((b'{"', b'["')):  # Replacing all of a JSON value would also replace its keys.
            yield from (DetectedSecret(run, kind) for run in _find_random_runs(value))
        else:
            yield DetectedSecret(value, kind, match.start(value_group))


def _find_assignments(content: bytes, is_config: bool, is_code: bool) -> Iterator[DetectedSecret]:
    for match in _ASSIGNMENT_PATTERN.finditer(content):
        value_group = "quoted" if match["quoted"] else "bare"
        value, operator = match[value_group], match["operator"]
        # An unquoted value is an expression in source code, and a number or a constant in JSON.
        if value_group == "bare" and (is_code or b'"' in operator):
            continue
        name_start = _NAME_SUFFIX_PATTERN.findall(content[max(0, match.start() - 40) : match.start()])[0]
        raw_name = name_start + content[match.start() : match.start("operator")]
        name = _normalize_name(raw_name)
        is_digest = "pass" in name and _HEX_DIGEST_PATTERN.fullmatch(value)
        is_literal = len(value) >= _MIN_LITERAL_LENGTH and has_digit_and_letter(value) and not is_digest
        is_setting = is_config or (not is_code and operator == b"=" and raw_name[1:].isupper())
        if _CREDENTIAL_NAME_PATTERN.search(name):
            is_secret = is_literal or (is_setting and not _LABEL_PATTERN.fullmatch(value))
        else:
            is_secret = is_literal and is_setting
        if is_secret and _is_secret_setting(name, value):
            yield DetectedSecret(value, "assigned secret", match.start(value_group))


def _is_secret_setting(name: str, value: bytes) -> bool:
    is_number = value.isdigit() and "pass" not in name
    return bool(_SECRET_NAME_PATTERN.search(name)) and not (is_number or _METADATA_NAME_PATTERN.search(name))


def _normalize_name(name: bytes) -> str:
    """Return `name` in snake case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name.decode()).lower()


def _find_random_runs(text: bytes) -> Iterator[bytes]:
    return filter(has_digit_and_letter, (match[0] for match in _RANDOM_RUN_PATTERN.finditer(text)))


def _find_known_tokens(content: bytes) -> Iterator[DetectedSecret]:
    """Yield the tokens that match Kingfisher's rules. Scanning is offline: tokens are never sent for validation."""
    if not any(_find_random_runs(content)):
        return  # Most small apps have no candidate, which saves loading the rules.
    with _scanner_lock:
        scanner = _load_scanner()
    for finding in scanner.scan(content):
        if not finding.visible or "generic" in finding.rule_id or "private-key" in finding.rule_id:
            continue
        value = finding.secret.encode()
        if finding.is_base64_encoded:
            value = content[finding.location["start_offset"] : finding.location["end_offset"]]
        # Some rules match a whole URL or JSON object, whose other parts the app needs.
        parts = [value] if re.fullmatch(rb"[\w+/=.:~-]+", value) and b"://" not in value else _find_random_runs(value)
        yield from (DetectedSecret(part, finding.rule_id.rpartition(".")[2]) for part in parts)


@cache
def _load_scanner() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules())
