"""The client for OpenAI's models on Azure."""

import os
import re

import httpx2
import openai

from refuto.models.endpoint import Endpoint
from refuto.models.providers.openai import OpenAIClient


class AzureOpenAIClient(OpenAIClient):
    """Calls the Responses API of an Azure resource. The model name is the name of a deployment."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        base_url = re.sub(r"/openai(/v1)?$", "", endpoint.url) + "/openai/v1"
        is_entra_token = endpoint.api_key == os.environ.get("AZURE_OPENAI_AD_TOKEN", "").strip()
        self._url = f"{base_url}/responses"
        self._sdk = openai.AsyncAzureOpenAI(
            api_key=None if is_entra_token else endpoint.api_key,
            azure_ad_token=endpoint.api_key if is_entra_token else None,
            api_version="v1",
            base_url=base_url,
            http_client=http,
            max_retries=0,
            timeout=http.timeout,
        )
