import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from koopmanrl.core.threads import threads

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    derandomize=True,
    database=None,
)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt. Likewise under nohup.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    def is_quick(item):
        mark = item.get_closest_marker("slow")
        return mark is None or ("but" in mark.kwargs and re.search(mark.kwargs["but"], item.callspec.id))

    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    with threads(1):
        yield


@pytest.fixture
def shared():
    """Reference material that is not part of the project."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the reference folder is absent")
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `koopmanrl WORDS...` in this process, in a scratch folder: -> (status, stdout, stderr)."""
    from koopmanrl.__main__ import dispatch
    from koopmanrl.runs.cli import run_command

    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = run_command(dispatch, [str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def spawn(tmp_path):
    """Start `python WORDS...` in a scratch folder. Whatever still runs when the test ends is killed."""
    started = []

    def start(*words, **variables):
        command, pipe = [sys.executable, *map(str, words)], subprocess.PIPE
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables, stdout=pipe, stderr=pipe, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
