import tomllib

from tests.needs import ROOT


def test_slim_distribution_keeps_in_step_with_the_whole():
    whole, slim = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "device_agent")
    )
    assert (slim["version"], slim["requires-python"]) == (whole["version"], whole["requires-python"])
    assert set(slim["dependencies"]) < set(whole["dependencies"])
    assert slim["scripts"].items() < whole["scripts"].items()
