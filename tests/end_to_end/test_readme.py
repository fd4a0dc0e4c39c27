import re
import shutil
import subprocess

from tests import needs, servers

README = (needs.ROOT / "README.md").read_text()


def test_quick_start_takes_a_model_to_a_device_and_runs_it(tmp_path):
    commands = re.search(r"<!-- quick start -->\n```sh\n(.*?)```", README, re.DOTALL)[1]
    (tmp_path / "application.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    shutil.copy(needs.DEMO_MODELS / "gesture-v1.tflite", tmp_path / "model.tflite")
    environment = servers.clean_environment()
    environment["PATH"] = f"{servers.PROGRAMS}:{environment['PATH']}"

    with servers.serve(tmp_path / "tinyship-data", TINYSHIP_POLL_SECONDS="") as live:
        script = commands.replace("http://127.0.0.1:8470", live.url) + "python application.py"
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "device.confirmed" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("1.0 [[")


def test_every_link_in_the_manual_leads_to_a_page_and_its_heading():
    for page in [needs.ROOT / "README.md", *(needs.ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
