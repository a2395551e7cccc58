"""Bedrock, Vertex AI and Azure, through their SDKs' clients, with dummy credentials on loopback."""

import io

import pytest
from PIL import Image

from refuto.errors import ContextWindowError, ModelError
from refuto.models.endpoint import Endpoint
from refuto.models.settings import ModelSettings
from refuto.schema.model_messages import Media
from refuto.schema.model_spec import ModelSpec
from tests.support.cloud_model_server import AWS_SESSION_TOKEN, GOOGLE_ACCESS_TOKEN, CloudModelServer
from tests.support.model_server import FAKE_API_KEYS, ScriptedReply, make_sequence_script

pytestmark = pytest.mark.slow

BEDROCK_MODEL = "bedrock:eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
VERTEX_MODELS = ["vertex:claude-sonnet-4-6", "vertex:gemini-3.8-flash"]
VERTEX_PATH = "projects/dummy-project/locations/global/publishers"
EXPECTED_REQUESTS = {
    BEDROCK_MODEL: (
        "/model/eu.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke-with-response-stream",
        ("x-amz-security-token", AWS_SESSION_TOKEN),
    ),
    "vertex:claude-sonnet-4-6": (
        f"/v1/{VERTEX_PATH}/anthropic/models/claude-sonnet-4-6:streamRawPredict",
        ("authorization", f"Bearer {GOOGLE_ACCESS_TOKEN}"),
    ),
    "vertex:gemini-3.8-flash": (
        f"/v1beta1/{VERTEX_PATH}/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
        ("authorization", f"Bearer {GOOGLE_ACCESS_TOKEN}"),
    ),
    "azure:gpt-6-luna": ("/openai/v1/responses?api-version=v1", ("api-key", "dummy-azure-key")),
    "foundry:claude-sonnet-4-6": ("/anthropic/v1/messages", ("x-api-key", "dummy-foundry-key")),
}


@pytest.fixture
def server(monkeypatch, tmp_path):
    with CloudModelServer(lambda request: {"score": 3}) as server:
        server.configure_environment(monkeypatch, tmp_path)
        yield server


@pytest.fixture(params=EXPECTED_REQUESTS)
def spec(request):
    return ModelSpec.from_string(request.param)


async def test_request_has_platform_path_and_credentials(server, spec, request_grade, call_log):
    Image.new("RGB", (8, 8)).save(image_file := io.BytesIO(), "PNG")
    assert (await request_grade(spec, "Café \ud83d", Media(image_file.getvalue(), "image/png"))).score == 3
    [request], (expected_path, expected_header) = server.requests, EXPECTED_REQUESTS[str(spec)]
    assert (request.path, request.text, request.images) == (expected_path, "Café ?", [image_file.getvalue()])
    assert request.is_streamed and request.schema and expected_header in request.headers.items()
    assert not [key for key in FAKE_API_KEYS.values() if key in str(request.headers)]
    usage = call_log.exchanges[0].usage
    assert (usage.input_tokens, usage.output_tokens) == (100, 20) and 0 < usage.cost_usd < 0.01


async def test_transient_errors_are_retried(server, spec, request_grade):
    server.script = make_sequence_script(
        ScriptedReply(status=429),
        ScriptedReply(disconnect=True),
        ScriptedReply(raw=b"<html>Sign in to this network</html>"),
        ScriptedReply(error={"type": "throttlingException", "code": 429, "message": "Too many requests."}),
        ScriptedReply({"score": 4}, event_count=1),
        {"score": 2},
    )
    assert (await request_grade(spec)).score == 2


async def test_rejected_streaming_is_disabled(server, spec, request_grade):
    server.script = lambda request: ScriptedReply("No streaming.", status=400) if request.is_streamed else {"score": 2}
    assert (await request_grade(spec)).score == 2


async def test_context_overflow_raises_without_retry(server, spec, request_grade):
    server.script = make_sequence_script(ScriptedReply("Input is too long for requested model.", status=400))
    with pytest.raises(ContextWindowError):
        await request_grade(spec)
    assert len(server.requests) == 1


async def test_echoed_credential_is_redacted(server, spec, request_grade):
    header_name, credential = EXPECTED_REQUESTS[str(spec)][1]
    server.script = lambda request: ScriptedReply(f"Rejected {request.headers[header_name]}", status=403)
    with pytest.raises(ModelError, match=r"Rejected .*\[hidden\]") as error_info:
        await request_grade(spec)
    assert credential not in str(error_info.value)


async def test_bedrock_signature_is_valid_for_inference_profile_arn(server, request_grade):
    arn = "arn:aws:bedrock:eu-west-1:000000000000:application-inference-profile/judge"
    assert (await request_grade(ModelSpec.from_string(f"bedrock:{arn}"))).score == 3
    assert server.requests[0].model == arn


@pytest.mark.parametrize(
    ("model", "variable"), [(BEDROCK_MODEL, "AWS_BEARER_TOKEN_BEDROCK"), ("azure:judge", "AZURE_OPENAI_AD_TOKEN")]
)
async def test_bearer_token_is_sent(server, request_grade, monkeypatch, model, variable):
    monkeypatch.setenv(variable, "dummy-token")
    await request_grade(ModelSpec.from_string(model))
    assert server.requests[0].headers["authorization"] == "Bearer dummy-token"


@pytest.mark.parametrize(
    ("model", "variables", "expected_remedy"),
    [
        (BEDROCK_MODEL, {"AWS_REGION": ""}, "AWS_REGION"),
        (BEDROCK_MODEL, {"AWS_REGION": "us-east-2", "AWS_PROFILE": "missing"}, "AWS_PROFILE"),
        *((model, {"GOOGLE_APPLICATION_CREDENTIALS": "missing.json"}, "gcloud auth") for model in VERTEX_MODELS),
        ("azure:judge", {"AZURE_OPENAI_API_KEY": ""}, "AZURE_OPENAI_API_KEY"),
        ("azure:judge", {"AZURE_OPENAI_ENDPOINT": ""}, "AZURE_OPENAI_ENDPOINT"),
        ("foundry:judge", {"ANTHROPIC_FOUNDRY_API_KEY": ""}, "ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
async def test_configuration_error_names_remedy(server, request_grade, monkeypatch, model, variables, expected_remedy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ModelError, match=expected_remedy):
        await request_grade(ModelSpec.from_string(model))
    assert not server.requests


@pytest.mark.parametrize(
    ("model", "variables", "expected_host"),
    [
        (BEDROCK_MODEL, {}, "bedrock-runtime.eu-west-1.amazonaws.com"),
        (VERTEX_MODELS[0], {"CLOUD_ML_REGION": "us-east5"}, "us-east5-aiplatform.googleapis.com"),
        (VERTEX_MODELS[1], {"CLOUD_ML_REGION": "us-east5"}, "aiplatform.googleapis.com"),
        (VERTEX_MODELS[1], {"GOOGLE_CLOUD_LOCATION": "eu"}, "aiplatform.eu.rep.googleapis.com"),
    ],
)
def test_default_url_is_derived_from_region(server, monkeypatch, model, variables, expected_host):
    """Only resolves the URL, and sends no request."""
    for prefix in ("ANTHROPIC_BEDROCK", "ANTHROPIC_VERTEX", "GOOGLE_VERTEX"):
        monkeypatch.delenv(f"{prefix}_BASE_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Endpoint.from_spec(ModelSpec.from_string(model), ModelSettings()).url == f"https://{expected_host}"
