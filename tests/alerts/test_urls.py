import pytest

from ray_trackers.alerts.urls import check_urls
from ray_trackers.common.secrets import redact

TOKEN = "q8Zr41xKpLm02vNb7TyWc3Ha"


@pytest.mark.parametrize(
    "url",
    [
        f"json://hooks.invalid/training-alerts/{TOKEN}",
        f"jsons://hooks.invalid/training-alerts?-key={TOKEN}",
        f"https://hooks.slack.com/services/T0001AAAA/B0002BBBB/{TOKEN}",
        f"slack://T0001AAAA/B0002BBBB/{TOKEN}/#training-alerts",
    ],
)
def test_a_token_is_hidden_however_its_hook_is_spelt(url):
    check_urls("alerts", [url])
    said = redact(f"404 for url: https://hooks.invalid/training-alerts/{TOKEN}")
    assert said == "404 for url: https://hooks.invalid/training-alerts/***"
