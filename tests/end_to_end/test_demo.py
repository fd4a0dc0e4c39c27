import json
import signal
import subprocess

import httpx2

from tests import servers


def test_demo_tells_its_whole_story_and_keeps_a_console_until_it_is_stopped(tmp_path):
    command = [servers.PROGRAMS / "tinyship", "demo", "--keep", "--json"]
    environment = servers.clean_environment(TMPDIR=str(tmp_path), TINYSHIP_DATABASE="not the demo's")
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as demo:
        try:
            steps = {}
            for step in map(json.loads, demo.stdout):
                steps[step["step"]] = step
                if step["step"] == "console":
                    break
            story = (
                "enrolled corrupt hybrid version-1 version-2 power-cut recovered rolled-back audit console"
            )
            assert " ".join(steps) == story
            assert steps["version-2"]["answers"] > 0
            assert "gesture" in httpx2.get(steps["console"]["link"], follow_redirects=True).text
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    assert not servers.listening(httpx2.URL(steps["console"]["url"]).port)
    assert list(tmp_path.iterdir()) == []
