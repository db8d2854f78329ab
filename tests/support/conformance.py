import json
import subprocess
import sys
from pathlib import Path

TOOLS = Path(sys.executable).parent


def run(tool, *arguments, folder):
    done = subprocess.run([TOOLS / tool, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


def jevcompat(launch, folder, *options):
    """The requirements that did not pass."""
    run("jevcompat", "test", launch.url, "--json", "report.json", *options, folder=folder)
    results = json.loads((folder / "report.json").read_text())["results"]
    assert len(results) > 40
    return {result["id"] for result in results if result["status"] != "pass"}
