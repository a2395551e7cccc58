"""Replaces PEM private keys with valid keys that are derived from a constant, so that an app can still load them."""

import math
import random
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

SurrogateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

_PEM_PATTERN = re.compile(rb"(-----BEGIN ([A-Z0-9 ]{1,40})-----)((?:[^-]|-(?!----)){1,20000}+)-----END \2-----")
_SEPARATOR_PATTERN = re.compile(rb"""(?:\\+[rn]|[\s"'`,]|\+(?=\s))+""")
_BASE64_LINE_PATTERN = re.compile(rb"\\.|([A-Za-z0-9+/=]{16,})")
_RSA_EXPONENT, _RSA_PRIME_BITS = 65537, 1024
_PARSING_ERRORS = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension)


class KeyReplacer:
    """Replaces the private keys of one submission, and the public keys and certificates that belong to them."""

    def __init__(self) -> None:
        self._surrogates: dict[bytes, SurrogateKey] = {}
        """By the encoded public key of the original."""

    def find_keys(self, content: bytes, is_resizable: bool) -> Iterator[tuple[bytes, bytes | None]]:
        """Yield each PEM private key in `content` with its replacement.

        If the key cannot be parsed or `is_resizable` is false, yield each of its base64 lines with None instead.
        """
        for match in _PEM_PATTERN.finditer(content):
            if b"PRIVATE KEY" not in match[2]:
                continue
            if is_resizable and (pem := self._replace_private_key(match)):
                yield match[0], _format_like(match, pem)
            else:
                yield from ((line, None) for line in _BASE64_LINE_PATTERN.findall(match[3]) if line)

    def find_public_keys(self, content: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield each public key or certificate of a key that `find_keys` yielded, with its replacement."""
        for match in _PEM_PATTERN.finditer(content):
            with suppress(*_PARSING_ERRORS, KeyError):
                if match[2] == b"CERTIFICATE":
                    certificate = x509.load_pem_x509_certificate(_normalize_pem(match))
                    key = self._surrogates[_encode_public_key(certificate.public_key())]
                    yield match[0], _format_like(match, _reissue_certificate(certificate, key))
                elif match[2].endswith(b"PUBLIC KEY"):
                    key = self._surrogates[_encode_public_key(serialization.load_pem_public_key(_normalize_pem(match)))]
                    yield match[0], _format_like(match, _encode_public_key(key.public_key()))

    def _replace_private_key(self, match: re.Match[bytes]) -> bytes | None:
        key_format = PrivateFormat.PKCS8 if match[2] == b"PRIVATE KEY" else PrivateFormat.TraditionalOpenSSL
        with suppress(*_PARSING_ERRORS):
            key = serialization.load_pem_private_key(_normalize_pem(match), None, unsafe_skip_rsa_key_validation=True)
            if surrogate := _create_surrogate_key(key.public_key()):
                self._surrogates[_encode_public_key(key.public_key())] = surrogate
                return surrogate.private_bytes(Encoding.PEM, key_format, serialization.NoEncryption())
        return None


def _normalize_pem(match: re.Match[bytes]) -> bytes:
    """Return the PEM block without the indentation, escapes and quotes of the file that embeds it."""
    return b"%s\n%s\n-----END %s-----\n" % (match[1], _SEPARATOR_PATTERN.sub(b"", match[3]), match[2])


def _format_like(match: re.Match[bytes], pem: bytes) -> bytes:
    """Join the lines of `pem` with the separator that follows the first line of the matched block."""
    separator = _SEPARATOR_PATTERN.match(match[3])
    return (separator[0] if separator else b"").join(pem.splitlines())


def _encode_public_key(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _create_surrogate_key(public_key: PublicKeyTypes) -> SurrogateKey | None:
    if isinstance(public_key, rsa.RSAPublicKey):
        return _derive_rsa_key()
    if isinstance(public_key, ec.EllipticCurvePublicKey):
        return ec.derive_private_key(random.Random(0).getrandbits(public_key.curve.key_size - 8), public_key.curve)
    if isinstance(public_key, ed25519.Ed25519PublicKey):
        return ed25519.Ed25519PrivateKey.from_private_bytes(random.Random(0).randbytes(32))
    return None


@cache
def _derive_rsa_key() -> rsa.RSAPrivateKey:
    """Return a constant 2048-bit key. `cryptography` cannot generate one from a seed."""
    generator, small_factors = random.Random(0), math.factorial(2000)
    candidates = iter(lambda: generator.getrandbits(_RSA_PRIME_BITS) | 3 << (_RSA_PRIME_BITS - 2) | 1, None)
    primes = (n for n in candidates if math.gcd(n, small_factors) == 1 and pow(2, n - 1, n) == 1)
    p, q = next(primes), next(primes)
    d = rsa.rsa_recover_private_exponent(_RSA_EXPONENT, p, q)
    crt_values = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    return rsa.RSAPrivateNumbers(p, q, d, *crt_values, rsa.RSAPublicNumbers(_RSA_EXPONENT, p * q)).private_key()


def _reissue_certificate(certificate: x509.Certificate, key: SurrogateKey) -> bytes:
    """Return a self-signed copy of `certificate` for `key`."""
    builder = x509.CertificateBuilder(
        issuer_name=certificate.subject,
        subject_name=certificate.subject,
        public_key=key.public_key(),
        serial_number=certificate.serial_number,
        not_valid_before=certificate.not_valid_before_utc,
        not_valid_after=certificate.not_valid_after_utc,
        extensions=list(certificate.extensions),
    )
    algorithm = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    is_deterministic = isinstance(key, ec.EllipticCurvePrivateKey) or None
    return builder.sign(key, algorithm, ecdsa_deterministic=is_deterministic).public_bytes(Encoding.PEM)
