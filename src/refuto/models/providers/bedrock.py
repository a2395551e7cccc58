"""The client for Claude on Amazon Bedrock."""

from collections.abc import Set

import anthropic
import httpx2

from refuto.errors import ModelError
from refuto.models.cloud_endpoints import get_aws_region, require_boto3
from refuto.models.completion_types import Completion, CompletionRequest
from refuto.models.endpoint import Endpoint
from refuto.models.provider_errors import ProviderCallError
from refuto.models.providers.anthropic import build_body, parse_completion
from refuto.models.providers.base import ProviderClient, convert_sdk_errors, decode_response, sanitize_body
from refuto.models.response_events import JsonObject

require_boto3()

from botocore.eventstream import ParserError  # noqa: E402
from botocore.exceptions import BotoCoreError, ClientError  # noqa: E402


class BedrockClient(ProviderClient):
    """Calls Bedrock's runtime API with a Bedrock API key, or else with the standard AWS credential chain."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        self._sdk = anthropic.AsyncAnthropicBedrock(
            api_key=endpoint.api_key or None,
            aws_region=get_aws_region(),
            base_url=endpoint.url,
            http_client=http,
            max_retries=0,
            timeout=http.timeout,
        )

    async def create_completion(self, request: CompletionRequest, disabled_features: Set[str]) -> Completion:
        body = sanitize_body(build_body(request, disabled_features))
        try:
            with convert_sdk_errors(anthropic):
                response = await self._post_message(body, is_streamed="stream" not in disabled_features)
        except (BotoCoreError, ClientError, RuntimeError) as error:
            raise ModelError(
                f"There are no usable AWS credentials for {request.spec}. Sign in to AWS, or set AWS_PROFILE or "
                f"AWS_BEARER_TOKEN_BEDROCK. Cause: {error}"
            ) from None
        except (ParserError, ValueError) as error:
            raise ProviderCallError(f"the response is not a complete reply of a model: {error}") from None
        return decode_response(response, parse_completion)

    async def _post_message(self, body: JsonObject, *, is_streamed: bool) -> bytes | list[JsonObject]:
        if not is_streamed:
            return await self._sdk.post("/v1/messages", cast_to=bytes, body=body)
        # The stream has a binary encoding, which the SDK decodes.
        stream = await self._sdk.post(
            "/v1/messages",
            cast_to=object,
            body={**body, "stream": True},
            stream=True,
            stream_cls=anthropic.AsyncStream[JsonObject],
        )
        return [event async for event in stream]
