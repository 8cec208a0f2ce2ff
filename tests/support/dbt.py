"""The project in dbt_project/, run by dbt itself."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from tests.support import environments


class Project:
    def __init__(self, folder, url):
        self._folder = shutil.copytree(Path(__file__).with_name("dbt_project"), folder / "project")
        self._program = environments.with_packages("dbt-core~=1.10.0", "dbt-postgres") / "dbt"
        login = conninfo_to_dict(url)
        output = login | {"type": "postgres", "port": int(login["port"]), "schema": "analytics"}
        profile = {"shop": {"target": "test", "outputs": {"test": output}}}
        (self._folder / "profiles.yml").write_text(json.dumps(profile))

    def run(self, *command):
        """Returns the result of each of its steps."""
        environment = os.environ | {"DO_NOT_TRACK": "1"}
        subprocess.run([self._program, *command], cwd=self._folder, env=environment, check=True)
        results = "sources.json" if command[0] == "source" else "run_results.json"
        return json.loads((self._folder / "target" / results).read_text())["results"]
