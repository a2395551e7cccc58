"""Generates dummy credentials at run time, so that the repository contains nothing that looks like a real one."""

import random
import string

from cryptography.hazmat.primitives import serialization


def make_token(seed, length=32, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(seed).choices(alphabet, k=length - 2)) + "7a"


def encode_private_key(key, key_format=serialization.PrivateFormat.PKCS8):
    return key.private_bytes(serialization.Encoding.PEM, key_format, serialization.NoEncryption()).decode()


def encode_public_key(key):
    public_format = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, public_format).decode()
