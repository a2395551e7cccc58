import pytest

from refuto.errors import InputError
from refuto.models.settings import ModelSettings


@pytest.mark.parametrize(("name", "message"), [("MODEL_TIMEOUT", "REFUTO_MODEL_TIMEOUT: "), ("MODEL_PRICES", "prices")])
def test_invalid_setting_error_names_variable_and_omits_value(monkeypatch, name, message):
    monkeypatch.setenv(f"REFUTO_{name}", "hunter2")
    with pytest.raises(InputError, match=message) as error_info:
        ModelSettings()
    assert "hunter2" not in str(error_info.value)
