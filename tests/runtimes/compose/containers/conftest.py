"""These tests need a Docker engine: `make test-compose` finds one, or sets one up."""

import json
import os
import subprocess

import pytest

from tests.support.command import Cdcctl

IMAGES = json.loads(os.environ.get("TEST_IMAGES", "{}"))


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True).stdout


def belongings(project):
    """The project's containers, volumes and networks."""
    listings = (["container", "ls", "--all"], ["volume", "ls"], ["network", "ls"])
    return [name for listing in listings for name in docker(*listing, "-q", f"--filter=name={project}").split()]


@pytest.fixture
def cdcctl(tmp_path):
    folder = tmp_path / "a $HOME: it's 100%, é"
    folder.mkdir()
    command = Cdcctl(folder, **IMAGES)
    yield command
    print(command.run("status", code=None).stdout, command.run("logs", "-n", "30", code=None).stdout)
    command.run("destroy", "--yes", "--force")
