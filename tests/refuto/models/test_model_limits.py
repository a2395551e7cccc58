import pytest

from refuto.models.model_limits import ModelLimits
from refuto.schema.model_spec import ModelSpec

pytestmark = pytest.mark.slow  # Imports the price data.


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("anthropic:claude-haiku-4-5", ModelLimits(200_000, 100)),
        ("anthropic:claude-sonnet-5-6", ModelLimits(1_000_000, None)),
        ("openai:gpt-4o", ModelLimits(128_000, None)),
        ("compatible:gpt-4o", ModelLimits(128_000, None)),
        ("google:gemini-2.5-flash", ModelLimits(1_048_576, None)),
        ("compatible:qwen", ModelLimits(None, None)),
    ],
)
async def test_limits_default_to_published_data(client, model, expected):
    assert client.get_limits(ModelSpec.from_string(model, "http://127.0.0.1:1")) == expected


async def test_profile_overrides_setting_which_overrides_published_data(client_factory):
    spec = ModelSpec.from_string("openai:gpt-4o")
    async with client_factory(model_context_windows={"gpt-4o": 8192}, model_max_images={"gpt-4o": 2}) as client:
        assert client.get_limits(spec) == ModelLimits(8192, 2)
        assert client.get_limits(spec.model_copy(update={"context_window": 4096, "max_images": 0})) == ModelLimits(
            4096, 0
        )
