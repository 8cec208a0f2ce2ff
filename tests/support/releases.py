"""The code of earlier releases."""

import subprocess

from tests.support.command import ROOT

# One commit for each released format of the folder, the topics and the warehouse.
RELEASES = ["637cf51"]


def checked_out(commit, folder):
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder
