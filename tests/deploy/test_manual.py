from tests import needs
from tinyship_service.keys.settings import KeySettings
from tinyship_service.settings import Settings
from tinyship_worker.__main__ import Settings as WorkerSettings


def test_manual_names_every_setting():
    manual = (needs.ROOT / "docs" / "deployment.md").read_text()
    names = {
        f"`TINYSHIP_{name.upper()}`"
        for kind in (Settings, KeySettings, WorkerSettings)
        for name in kind.model_fields
    }
    assert {name for name in names if name not in manual} == set()
