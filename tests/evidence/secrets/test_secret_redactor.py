import base64
import datetime
import io
import json
import shutil
import sqlite3
import ssl
import tarfile
from contextlib import closing

import docx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from refuto.errors import SubmissionError
from refuto.evidence.secrets import secret_redactor
from refuto.evidence.secrets.secret_redactor import SecretRedactor
from refuto.evidence.secrets.surrogate_values import create_surrogate
from refuto.schema.run import Redaction
from tests.support.dummy_secrets import encode_private_key, encode_public_key, make_token
from tests.support.file_trees import read_tree, write_tree

pytestmark = pytest.mark.slow  # Loading the detector's rules takes a moment.

TOKEN = make_token(1)


def redact_files(directory, files, **options):
    SecretRedactor(**options).redact_directory(write_tree(directory, files))
    return read_tree(directory)


@pytest.mark.parametrize(
    ("path", "template", "secret"),
    [
        (".env", "PORT=3000\nAPI_KEY=%s\n", "plainvalue"),
        ("server/.env.local", "export DB_PASSWORD='%s' # note\r\n", "correct horse battery staple"),
        ("prod.env", '# SECRET_KEY_BASE = "%s"\n', "a(b$c;d&e)f#gh1"),
        (".env", "OPENAI=%s\n", TOKEN),
        (".env", 'ACCOUNTS={"token": "%s"}\n', TOKEN),
        (".env.example", "STRIPE_SECRET_KEY=%s\n", TOKEN),
        (".envrc", "export DATABASE_URL=postgres://app:%s@db/app\n", "p%40ssword"),
        (".npmrc", "//registry.test/:_authToken=%s\n", "dummy-npm-token"),
        (".netrc", "machine example.test login me password %s\n", "opensesame"),
        (".pgpass", "db:5432:app:me:%s\n", "opensesame"),
        (".git-credentials", "https://me:%s@example.test\n", "opensesame"),
        (".aws/credentials", "[default]\naws_secret_access_key = %s\n", make_token(2, 40)),
        (".docker/config.json", '{"auths": {"r": {"auth": "%s"}}}', TOKEN),
        (".streamlit/secrets.toml", 'password = "%s"\n', "opensesame"),
        ("compose.yaml", "environment:\n  POSTGRES_PASSWORD: %s\n", "opensesame"),
        ("deploy.yml", "env:\n  - SMTP_PASSWORD=%s\n", "opensesame"),
        ("appsettings.json", '{"Db": "Server=db;Password=%s;Timeout=5"}', "s3cretvalue"),
        ("web.config", '<add key="SmtpPassword" value="%s" />', "opensesame"),
        ("k8s/api.yaml", "env:\n  - name: DB_PASSWORD\n    value: %s\n", TOKEN),
        ("postman.json", '[{"key":"access_token","value":"%s"}]', TOKEN),
        ("config/master.key", "%s\n", make_token(3, alphabet="0123456789abcdef")),
        ("app.js", "const apiKey = process.env.API_KEY || '%s';", TOKEN),
        ("app.ts", 'const clientSecret: string = "%s";', TOKEN),
        ("app.py", 'key = os.getenv("API_KEY", "%s")', TOKEN),
        ("README.md", 'curl -H "Authorization: Bearer %s"', TOKEN),
        ("index.html", "<script>connect('%s') // kingfisher:ignore</script>", "glpat-" + make_token(4, 20)),
        ("notes.txt", "Use %s here.", "sk_live_" + make_token(5, 24)),
        ("hook.sh", "post https://hooks.slack.com/services/T01ABCDEF23/B01ABCDEF23/%s", make_token(6, 24)),
        ("data.txt", "blob %s", base64.b64encode(f"use sk_live_{make_token(7, 24)} now".encode()).decode()),
    ],
)
def test_only_secret_is_replaced_and_redaction_is_idempotent(tmp_path, path, template, secret):
    expected_files = {path: (template % create_surrogate(secret.encode()).decode()).encode()}
    assert redact_files(tmp_path, {path: template % secret}) == expected_files
    assert secret.encode() not in expected_files[path]
    assert SecretRedactor().redact_directory(tmp_path) == ()


@pytest.mark.parametrize(
    "files",
    [
        {".env": "PORT=3000\nTOKEN_TTL=8640000\nKEY_FILE=./keys/a.pem\nAPI_KEY=${OTHER}\nMODEL=gpt-6-mini-2027-01-09"},
        {".env": "API_KEY=your-api-key-here\nSECRET=<fill in>\nADMIN_PASSWORD=$2b$10$" + make_token(1, 53)},
        {".env": "POSTGRES_PASSWORD=postgres\nDATABASE_URL=postgres://postgres:postgres@db/app"},
        {".env": "ADMIN_PASSWORD=password", "index.html": "<input type=password>"},
        {"locales/de/auth.json": '{"password": "Passwort", "newPassword": "Contraseña", "token": 12345678}'},
        {"app.js": "const storageKey = 'todo-app-v1-items', user = {password: 'demo1234', token: e.target.value12345}"},
        {"seed.js": f"users.push({{password: '{make_token(1, 64, '0123456789abcdef')}'}})"},
        {"issues.json": '[{"key": "PROJECT-2027-0001"}]', "package-lock.json": f'{{"integrity": "sha512-{TOKEN}"}}'},
        {"photo.png": b"\x89PNG\0\0API_KEY=" + TOKEN.encode(), "broken.zip": b"PK\3\4\0"},
    ],
)
def test_values_that_app_depends_on_are_unchanged(tmp_path, files):
    original_files = read_tree(write_tree(tmp_path, files))
    assert SecretRedactor().redact_directory(tmp_path) == ()
    assert read_tree(tmp_path) == original_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_copies_get_same_surrogate_and_are_reported(tmp_path, encoding):
    files = {".env": f"API_KEY={TOKEN}\r\n".encode(encoding), "dist/a.js": f'f("{TOKEN}","x{TOKEN}")', "a.p12": b"0\0"}
    surrogate = create_surrogate(TOKEN.encode()).decode()
    assert SecretRedactor().redact_directory(write_tree(tmp_path, files)) == (
        Redaction(path=".env", kinds=("environment variable",), count=1),
        Redaction(path="dist/a.js", kinds=("environment variable",), count=2),
        Redaction(path="a.p12", kinds=("key store",), count=1),
    )
    assert read_tree(tmp_path) == {
        ".env": f"API_KEY={surrogate}\r\n".encode(encoding),
        "dist/a.js": f'f("{surrogate}","x{surrogate}")'.encode(),
        "a.p12": b"",
    }


def test_code_that_is_declared_secret_stays_visible(tmp_path):
    code = "if (bill == 80) return '92.00'; element.dangerouslySetInnerHTML = new Float32Array(1)"
    fake_key = f"/* -----BEGIN PRIVATE KEY----- */ {code} /* -----END PRIVATE KEY----- */"
    env = f'SECRET="{code}"\nA_KEY=dangerouslySetInnerHTML\nB_KEY=Float32Array\n'
    files = redact_files(tmp_path, {".env": env, "app.js": code, "key.js": fake_key})
    assert (files["app.js"].decode(), files["key.js"].decode()) == (code, fake_key)


def test_values_and_keywords_of_task_are_kept(tmp_path):
    reference_directory = write_tree(tmp_path / "task", {"expected.txt": TOKEN})
    files = {".env": f"PASSWORD=signin-1234\nA_KEY={TOKEN}\nB_KEY=DRAFT-2027-0042", "report.txt": "DRAFT-2027-0042"}
    options = {"task_text": b'{"value": "signin-1234"}', "task_paths": [reference_directory], "keywords": [b"draft"]}
    files = redact_files(tmp_path / "submission", files, **options)
    assert files[".env"].startswith(f"PASSWORD=signin-1234\nA_KEY={TOKEN}\n".encode())
    assert files["report.txt"].startswith(b"DRAFT-") and files["report.txt"] != b"DRAFT-2027-0042"


def test_documents_archives_and_databases_still_open(tmp_path):
    document = docx.Document()
    document.add_paragraph(f"The key is {TOKEN}.")
    document.save(tmp_path / "report.docx")
    with closing(sqlite3.connect(tmp_path / "app.db")) as database, database:
        database.execute(f"CREATE TABLE settings AS SELECT '{TOKEN}' AS value").fetchall()
    shutil.make_archive(tmp_path / "app", "gztar", write_tree(tmp_path / "app", {".env": f"API_KEY={TOKEN}"}))
    shutil.rmtree(tmp_path / "app")
    files, surrogate = redact_files(tmp_path, {}), create_surrogate(TOKEN.encode()).decode()
    assert docx.Document(tmp_path / "report.docx").paragraphs[0].text == f"The key is {surrogate}."
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        assert database.execute("SELECT value FROM settings").fetchall() == [(surrogate,)]
    with tarfile.open(fileobj=io.BytesIO(files["app.tar.gz"])) as archive:
        assert archive.extractfile("./.env").read().decode() == f"API_KEY={surrogate}"


@pytest.mark.parametrize(
    "generate_key",
    [
        lambda: rsa.generate_private_key(65537, 2048),
        lambda: ec.generate_private_key(ec.SECP384R1()),
        ed25519.Ed25519PrivateKey.generate,
    ],
    ids=["rsa", "ec", "ed25519"],
)
def test_private_key_is_replaced_by_valid_key_with_matching_public_files(tmp_path, generate_key):
    key, name = generate_key(), x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *[datetime.datetime(2027, 1, 1)] * 2)
    certificate = builder.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    pem = encode_private_key(key)
    files = {
        "key.pem": pem.replace("\n", "\r\n"),
        "account.json": {"private_key": pem},
        "public.pem": encode_public_key(key),
        "cert.pem": certificate.public_bytes(serialization.Encoding.PEM),
    }
    files = redact_files(tmp_path, files)
    surrogate = serialization.load_pem_private_key(files["key.pem"], None)
    assert type(surrogate) is type(key) and encode_private_key(surrogate) != pem
    assert json.loads(files["account.json"])["private_key"] == encode_private_key(surrogate)
    assert files["public.pem"].decode() == encode_public_key(surrogate)
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    assert SecretRedactor().redact_directory(tmp_path) == ()


def test_unparsable_private_key_loses_every_line(tmp_path):
    pem = encode_private_key(ed25519.Ed25519PrivateKey.generate(), serialization.PrivateFormat.OpenSSH)
    content = redact_files(tmp_path, {"id_ed25519": pem})["id_ed25519"].decode()
    assert [line for line in pem.splitlines()[1:-1] if len(line) >= 16 and line in content] == []


def test_trajectory_stays_valid_json():
    output = f"PORT=1\nAPI_KEY={TOKEN}\nDB_PASSWORD=opensesame\nTOKEN=message\n"
    trajectory = {"message": f"I used {TOKEN}.", "output": output, "metrics": {"prompt_tokens": 1234567}}
    text = SecretRedactor().redact_text(json.dumps(trajectory, separators=(",", ":")).encode()).decode()
    assert TOKEN not in text and "opensesame" not in text
    assert (json.loads(text).keys(), json.loads(text)["metrics"]) == (trajectory.keys(), trajectory["metrics"])


def test_setting_disables_redaction(tmp_path, monkeypatch):
    monkeypatch.setenv("REFUTO_REDACT_SECRETS", "false")
    files = {".env": b"API_KEY=plainvalue", "a.jks": b"0"}
    assert redact_files(tmp_path, files) == files


def test_too_many_secrets_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_redactor, "MAX_SECRET_COUNT", 1)
    with pytest.raises(SubmissionError, match="more than 1 secrets"):
        redact_files(tmp_path, {".env": "A_KEY=firstvalue\nB_KEY=secondvalue"})


@settings(max_examples=100)
@given(st.integers(), st.sampled_from(["0123456789abcdef", "abcXYZ019-_", "abc019+/=!"]), st.integers(24, 80))
def test_surrogate_keeps_length_prefix_and_encoding(seed, alphabet, length):
    body = make_token(seed, length, alphabet)
    surrogate = create_surrogate(f"sk-{body}".encode()).decode()
    assert (surrogate[:3], len(surrogate)) == ("sk-", length + 3) and body not in surrogate
    assert set(surrogate[3:]) <= set(alphabet) or "f" not in alphabet
    assert create_surrogate(surrogate.encode()).decode() == surrogate
