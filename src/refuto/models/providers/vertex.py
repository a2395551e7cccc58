"""The clients for Gemini and Claude on Vertex AI."""

import os
from collections.abc import Iterator, Set
from contextlib import contextmanager

import anthropic
import google.auth
import httpx2
from google import genai
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError, TransportError

from refuto.errors import ModelError
from refuto.models.cloud_endpoints import get_vertex_location
from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.anthropic import build_body, parse_completion
from refuto.models.providers.base import ProviderClient, convert_sdk_errors, decode_response, sanitize_body
from refuto.models.providers.google import GoogleClient, create_http_options

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class VertexGeminiClient(GoogleClient):
    """Calls Gemini with Application Default Credentials, or with a profile's Vertex AI API key."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        options = create_http_options(endpoint, http)
        if endpoint.api_key:
            self._sdk = genai.Client(vertexai=True, api_key=endpoint.api_key, http_options=options)
            return
        credentials, project = _load_credentials(os.environ.get("GOOGLE_CLOUD_PROJECT"))
        location = get_vertex_location("google")
        self._sdk = genai.Client(
            vertexai=True, credentials=credentials, project=project, location=location, http_options=options
        )

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        with _convert_auth_errors():
            return await super().create_completion(request, disabled_features)


class VertexClaudeClient(ProviderClient):
    """Calls Claude with Application Default Credentials."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        if endpoint.api_key:
            raise ModelError("Claude on Vertex AI does not accept an API key. Remove `key_env` from the profile.")
        credentials, project = _load_credentials(os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID"))
        self._sdk = anthropic.AsyncAnthropicVertex(
            credentials=credentials,
            project_id=project,
            region=get_vertex_location("anthropic"),
            base_url=f"{endpoint.url.removesuffix('/v1')}/v1",
            http_client=http,
            max_retries=0,
            timeout=http.timeout,
        )

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        body = sanitize_body(build_body(request, disabled_features) | {"stream": "stream" not in disabled_features})
        with _convert_auth_errors(), convert_sdk_errors(anthropic):
            content = await self._sdk.post("/v1/messages", cast_to=bytes, body=body)
        return decode_response(content, parse_completion)


def _load_credentials(project: str | None) -> tuple[Credentials, str]:
    """Return the Application Default Credentials, and `project` or else their project."""
    with _convert_auth_errors():
        credentials, default_project = google.auth.default(scopes=_SCOPES)
    if not (project := project or default_project):
        raise ModelError("There is no project for Vertex AI. Set GOOGLE_CLOUD_PROJECT.")
    return credentials, project


@contextmanager
def _convert_auth_errors() -> Iterator[None]:
    try:
        yield
    except GoogleAuthError as error:
        if isinstance(error, TransportError) or error.retryable:
            raise ProviderCallError.from_network_error(error) from None
        raise ModelError(
            "There are no usable credentials for Vertex AI. Run `gcloud auth application-default login`, or set "
            f"GOOGLE_APPLICATION_CREDENTIALS. Cause: {error}"
        ) from None
