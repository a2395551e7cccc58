from refuto.models.endpoint import API_KEY_VARIABLES
from refuto.models.settings import ModelSettings
from refuto.rubrics.loaders.config_loader import read_yaml
from tests.conftest import ROOT


def test_only_workers_receive_keys_and_model_settings():
    services = read_yaml(ROOT / "compose.yaml").data["services"]
    variables = {f"REFUTO_{name.upper()}" for name in ModelSettings.model_fields}
    variables |= {name for names in API_KEY_VARIABLES.values() for name in names}
    assert variables - set(services["worker"]["environment"]) == set(), "Add these to the worker in compose.yaml."
    assert variables.isdisjoint(services["api"]["environment"])
