"""The client for Claude on Azure, through Microsoft Foundry."""

import anthropic
import httpx2

from refuto.models.endpoint import Endpoint
from refuto.models.providers.anthropic import AnthropicClient


class FoundryClient(AnthropicClient):
    """Calls the Messages API of a Foundry resource. The model name is the name of a deployment."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        base_url = f"{endpoint.url.removesuffix('/anthropic')}/anthropic"
        self._sdk = anthropic.AsyncAnthropicFoundry(
            api_key=endpoint.api_key, base_url=base_url, http_client=http, max_retries=0, timeout=http.timeout
        )
