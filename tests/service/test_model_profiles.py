import json

import pytest

from refuto.api import Judging
from refuto.errors import InputError, ModelError
from refuto.models.client import ModelClient
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Message
from refuto.schema.model_spec import ModelSpec
from refuto.service.cli.options import build_judging_options, parse_model
from tests.support.model_server import PROVIDERS, ModelServer
from tests.support.open_ended_task import AskModelScript, make_output_files, make_task_files
from tests.support.service_process import ServiceProcess

LOCAL_PROFILE = {"model": "compatible:qwen", "base_url": "http://127.0.0.1:1/v1"}


@pytest.fixture
def write_profiles(tmp_path, monkeypatch):
    path = tmp_path / "models.yaml"
    monkeypatch.setenv("REFUTO_MODELS_FILE", str(path))
    return lambda **profiles: path.write_text(json.dumps({"models": profiles}, indent=2))


async def call_model(settings, spec):
    call_log = ModelCallLog()
    async with ModelClient(settings) as client:
        await client.generate_text(spec, "", [Message("user", ("Hello",))], role="judge", call_log=call_log)
    return call_log.sum_usage_by_role()["judge"]


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_profile_sets_key_options_and_price(write_profiles, settings, monkeypatch, provider):
    with ModelServer(lambda request: "Hello") as server:
        options = {"key_env": "OWN_KEY", "effort": "low", "price": {"input": 10, "output": 50}}
        write_profiles(own={"model": f"{provider}:scripted", "base_url": server.get_base_url(provider), **options})
        with pytest.raises(ModelError, match="Set OWN_KEY"):
            await call_model(settings, parse_model("own"))
        monkeypatch.setenv("OWN_KEY", "own-secret")
        usage = await call_model(settings, parse_model("own"))
    (request,) = server.requests
    assert "own-secret" in str(request.headers) and "fake-key" not in str(request.headers)
    assert (request.effort, usage.cost_usd) == ("low", pytest.approx(0.002))


async def test_compatible_profile_is_not_sent_shared_key(write_profiles, settings, monkeypatch):
    monkeypatch.setenv("REFUTO_COMPATIBLE_API_KEY", "gateway-secret")
    with ModelServer(lambda request: "Hello") as server:
        write_profiles(local={**LOCAL_PROFILE, "base_url": server.get_base_url()})
        await call_model(settings, parse_model("local"))
    assert "gateway-secret" not in str(server.requests[0].headers)


def test_flags_override_sampling_options_but_not_endpoint(write_profiles):
    write_profiles(local={**LOCAL_PROFILE, "temperature": 0.5, "effort": "low"})
    options = build_judging_options(["local"], "compatible:other", base_url="http://127.0.0.1:2", temperature=0)
    (judge,) = options.models
    assert (judge.base_url, judge.temperature, judge.effort) == (LOCAL_PROFILE["base_url"], 0, "low")
    assert options.refuter.base_url == "http://127.0.0.1:2"
    with pytest.raises(InputError, match="does not apply to the profile 'local'"):
        build_judging_options(["local"], base_url="http://127.0.0.1:2")


def test_spec_serializes_profile_fields_only_if_set(write_profiles):
    write_profiles(local={**LOCAL_PROFILE, "max_images": 0, "price": {"input": 1, "output": 2}})
    spec = parse_model("local")
    assert ModelSpec.model_validate_json(spec.model_dump_json()) == spec
    assert list(parse_model("openai:x").model_dump()) == ["provider", "name", "base_url", "temperature", "effort"]


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"model": "compatible:qwen"}, "needs `base_url`"),
        ({"model": "qwen"}, "is not PROVIDER:NAME"),
        ({**LOCAL_PROFILE, "context_windw": 8192}, r"yaml:6: .* 'context_window'"),
        ({**LOCAL_PROFILE, "context_window": 32}, "greater than or equal to 1024"),
        ({**LOCAL_PROFILE, "max_images": True}, "valid integer"),
        ({**LOCAL_PROFILE, "key_env": "gsk_secret"}, "key_env"),
        ({**LOCAL_PROFILE, "base_url": "user:secret@host"}, "must look like"),
    ],
)
def test_invalid_profile_error_names_cause_and_no_secret(write_profiles, profile, message):
    write_profiles(local=profile)
    with pytest.raises(InputError, match=message) as raised:
        parse_model("local")
    assert "secret" not in str(raised.value)


def test_unknown_profile_error_suggests_close_name(write_profiles):
    write_profiles(local=LOCAL_PROFILE)
    with pytest.raises(InputError, match=r"'locl' is not PROVIDER:NAME.*'local'"):
        parse_model("locl")


@pytest.mark.service
def test_worker_without_models_file_judges_with_panel_of_two_servers(write_profiles, tmp_path, monkeypatch):
    with ModelServer(AskModelScript()) as first, ModelServer(AskModelScript()) as second:
        write_profiles(
            first={**LOCAL_PROFILE, "base_url": first.get_base_url()},
            second={**LOCAL_PROFILE, "base_url": second.get_base_url(), "key_env": "SECOND_KEY"},
        )
        with ServiceProcess(tmp_path, "--no-worker", "--model", "first", "--offer", "second") as service:
            (tmp_path / "models.yaml").unlink()
            monkeypatch.setenv("SECOND_KEY", "second-secret")
            service.start_worker()
            client = service.create_client("admin")
            client.register_task(make_task_files())
            assert client.list_models() == ["first", "second"]
            judging = Judging(models=["first", "second"], refuter_model="second")
            run = client.judge("asking", make_output_files("left"), judging=judging)
            assert "second-secret" not in service.archive.load_run(run.id).model_dump_json()
    assert {ruling.author for ruling in run.criteria[0].rulings} == {
        "first (compatible:qwen)",
        "second (compatible:qwen)",
    }
    assert [request.headers.get("authorization") for request in first.requests] == [None]
    assert [request.headers["authorization"] for request in second.requests] == ["Bearer second-secret"] * 2
