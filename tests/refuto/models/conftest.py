from typing import Literal

import pytest

from refuto.models.client import ModelClient
from refuto.models.settings import ModelSettings
from refuto.schema.base_models import InputModel
from refuto.schema.model_call_log import ModelCallLog
from refuto.schema.model_messages import Message
from tests.support.model_server import PROVIDERS, ModelServer


class Grade(InputModel):
    score: Literal[0, 1, 2, 3, 4]


@pytest.fixture
def server():
    with ModelServer(lambda request: {"score": 3}) as server:
        yield server


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def spec(server, provider):
    return server.get_model_spec(provider)


@pytest.fixture
def ledger():
    return ModelCallLog()


@pytest.fixture
def open_models(settings):
    def open_models(replies=None, limiter=None, **options):
        options = {"model_backoff": 0.001, "models_loopback_only": True, **options}
        return ModelClient(settings, replies, limiter, ModelSettings(**options))

    return open_models


@pytest.fixture
async def models(open_models):
    async with open_models() as models:
        yield models


@pytest.fixture
def ask(models, ledger):
    """Asks for a grade from 0 to 4."""

    def ask(spec, *parts, system="Judge.", reply=Grade, models=models, role="judge", **options):
        messages = [Message("user", parts or ("The work.",))]
        return models.generate_object(spec, system, messages, reply, role=role, ledger=ledger, **options)

    return ask
