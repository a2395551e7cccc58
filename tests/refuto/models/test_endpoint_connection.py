"""Retries of server and network errors, and the handling of credentials."""

import logging
import time
import traceback
from base64 import b64encode
from email.utils import formatdate

import httpx2
import pytest

from refuto.errors import InputError, ModelError
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.settings import ModelSettings
from refuto.schema.model_spec import ModelSpec
from tests.support.model_server import FAKE_API_KEYS, ScriptedReply, make_sequence_script


async def test_transient_errors_are_retried(server, spec, request_grade, call_log):
    server.script = make_sequence_script(
        ScriptedReply(status=503, raw=b"<html>Bad gateway \xff</html>"),
        ScriptedReply(disconnect=True),
        ScriptedReply(raw=b"<html>Sign in</html>"),
        ScriptedReply(raw=b'{"error": {"message": "upstream failed"}}'),
        ScriptedReply(status=429),
        {"score": 2},
    )
    assert (await request_grade(spec)).score == 2
    assert (len(server.requests), len(call_log.exchanges)) == (6, 1)


@pytest.mark.parametrize(
    ("reply", "attempt_count"),
    [
        (ScriptedReply("Broken.", status=500), 5),
        (ScriptedReply("Slow down.", status=429), 8),
        (ScriptedReply("Wrong key.", status=401), 1),
        (ScriptedReply("Bad image.", status=400), 1),
        (ScriptedReply("insufficient_quota", status=429), 1),
        (ScriptedReply("Tomorrow.", status=429, headers={"Retry-After": 86400}), 1),
    ],
    ids=lambda value: getattr(value, "content", ""),
)
@pytest.mark.slow
async def test_persistent_error_raises_model_error_with_cause(
    server, spec, request_grade, client_factory, reply, attempt_count
):
    server.script = make_sequence_script(reply)
    async with client_factory(model_backoff=0) as client:
        with pytest.raises(ModelError, match=f"HTTP {reply.status}.*{reply.content}"):
            await request_grade(spec, client=client)
        assert len(server.requests) == attempt_count
        server.script = make_sequence_script({"score": 1})
        assert (await request_grade(spec, client=client)).score == 1


async def test_timeout_raises_model_error(server, spec, request_grade, client_factory):
    server.script = make_sequence_script(ScriptedReply({"score": 1}, delay=600))
    async with client_factory(model_timeout=0.05) as client:
        with pytest.raises(ModelError, match="timed out"):
            await request_grade(spec, client=client)


async def test_retry_waits_for_retry_after(server, spec, request_grade):
    request_times, script = (
        [],
        make_sequence_script(ScriptedReply(status=429, headers={"Retry-After": 0.2}), {"score": 1}),
    )
    server.script = lambda request: request_times.append(time.monotonic()) or script(request)
    await request_grade(spec)
    assert request_times[1] - request_times[0] >= 0.19


@pytest.mark.parametrize(
    ("headers", "body", "expected_seconds"),
    [
        ({"Retry-After": "7"}, "", 7),
        ({"Retry-After": "1", "retry-after-ms": "250"}, "", 0.25),
        ({"Retry-After": formatdate(0, usegmt=True)}, "", 0),
        ({}, '{"error": {"details": [{"retryDelay": "34s"}]}}', 34),
        ({"Retry-After": "nan"}, "", None),
        ({"Retry-After": "-5"}, "", None),
    ],
)
def test_retry_after_is_parsed_from_headers_or_body(headers, body, expected_seconds):
    assert (
        ProviderCallError.from_response(httpx2.Response(429, headers=headers, text=body)).retry_after
        == expected_seconds
    )


async def test_redirect_is_not_followed(server, spec, request_grade):
    server.script = make_sequence_script(ScriptedReply(status=307, headers={"Location": f"{server.url}/elsewhere"}))
    with pytest.raises(ModelError, match="HTTP 307"):
        await request_grade(spec)
    assert len(server.requests) == 1


async def test_provider_receives_only_its_own_api_key(server, spec, request_grade):
    await request_grade(spec)
    sent_key_names = [name for name, key in FAKE_API_KEYS.items() if key in str(server.requests[0].headers)]
    assert sent_key_names == ([] if spec.provider == "compatible" else [f"{spec.provider.upper()}_API_KEY"])


@pytest.mark.parametrize("key", [None, "own-key"])
async def test_compatible_server_receives_no_openai_headers(server, request_grade, client_factory, monkeypatch, key):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: for-openai\nAuthorization: Bearer for-openai")
    async with client_factory(compatible_api_key=key) as client:
        await request_grade(server.get_model_spec(), client=client)
    headers = server.requests[0].headers
    assert "for-openai" not in str(headers)
    assert headers.get("authorization") == (key and f"Bearer {key}")


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google"])
async def test_missing_api_key_error_names_environment_variable(server, spec, request_grade, monkeypatch):
    variable = f"{spec.provider.upper()}_API_KEY"
    with monkeypatch.context() as patch, pytest.raises(ModelError, match=f"no key.*{variable}"):
        patch.delenv(variable)
        patch.delenv("GEMINI_API_KEY", raising=False)
        await request_grade(spec)
    assert not server.requests


async def test_url_credentials_are_sent_but_not_logged_or_stored(
    server, provider, request_grade, call_log, caplog, settings
):
    caplog.set_level(logging.DEBUG)
    url = server.get_base_url(provider).replace("//", "//ann:pass%2Fsecret@") + "?token=query-secret"
    spec, basic_auth = ModelSpec.from_string(f"{provider}:scripted", url), b64encode(b"ann:pass/secret").decode()
    await request_grade(spec)
    assert server.requests[0].headers["authorization"] == f"Basic {basic_auth}"
    assert server.requests[0].path.endswith(("?token=query-secret", "?alt=sse&token=query-secret"))

    api_key = FAKE_API_KEYS.get(f"{provider.upper()}_API_KEY")
    server.script = lambda request: ScriptedReply(
        f"{api_key} pass/secret {request.path} {request.headers['authorization']}", status=401
    )
    with pytest.raises(ModelError) as error_info:
        await request_grade(spec, "again")
    stored_contents = [file.read_bytes() for file in settings.store.rglob("*") if file.is_file()]
    traceback_lines = traceback.format_exception(error_info.value)
    exposed_text = str([traceback_lines, caplog.text, spec, spec.model_dump_json(), call_log, stored_contents])
    assert error_info.value.__context__ is None
    assert [secret for secret in ("secret", basic_auth, *FAKE_API_KEYS.values()) if secret in exposed_text] == []


@pytest.mark.parametrize(
    "url", ["localhost:8080/secret", "ftp://a:secret@h", "http://a:se/secret@h", "http://a:1/secret@h"]
)
def test_malformed_base_url_error_omits_url(url):
    with pytest.raises(InputError, match="base URL") as error_info:
        ModelSpec.from_string("compatible:m", url)
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("url", [None, "http://127.0.0.1.invalid", "http://localhost@models.invalid"])
def test_loopback_only_setting_rejects_other_hosts(server, monkeypatch, url):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    settings = ModelSettings(models_loopback_only=True)
    with pytest.raises(ModelError, match="REFUTO_MODELS_LOOPBACK_ONLY"):
        Endpoint.from_spec(ModelSpec.from_string("openai:m", url), settings).validate_access(settings)


async def test_provider_environment_variable_sets_base_url(server, request_grade, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    assert (await request_grade(ModelSpec.from_string("anthropic:scripted"))).score == 3


def test_environment_proxy_is_used_except_for_loopback_and_no_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "near.invalid")
    proxies = [Endpoint("compatible", f"http://{host}/v1").proxy for host in ("far.invalid", "near.invalid", "[::1]")]
    assert proxies == ["http://127.0.0.1:3128", None, None]
