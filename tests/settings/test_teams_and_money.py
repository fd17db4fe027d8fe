import re

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import load_settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("teams: [{name: a}, {name: a}]", "teams[1].name: is also the name of teams[0]"),
        ("teams: [{name: ''}]", "teams[0].name: must be one line"),
        ("teams: [{name: data}]\napi_keys: [{key: sk-1, team: dta}]", "api_keys[0].team: names no team"),
        ("teams: [{name: a, budget: {cost: 5}}]", "teams[0].budget.cost: a budget in money needs `prices`"),
        ("budget_webhook: {thresholds: [0.8]}", "write 80 for 0.8"),
        ("budget_webhook: {url: hooks.example.com/hunter2}", "budget_webhook.url: must be a URL"),
        ("end_users: {header: Authorization}", "end_users.header: holds secrets"),
    ],
)
def test_a_mistake_is_named_without_its_secret(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        load_settings(tmp_path / "config.yaml")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["山田\u3000太郎", "داده\u200cها", "👩\u200d💻", "R\u00a0&\u00a0D"])
def test_a_name_may_hold_the_spaces_and_joiners_of_its_script(name):
    settings = load_settings(teams=[{"name": name}], api_keys=[{"name": name, "key": "sk-1", "team": name}])
    assert settings.api_keys[0].name == settings.teams[0].name == name
