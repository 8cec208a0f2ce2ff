import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cdcctl.errors import CdcctlError
from cdcctl.progress import Progress
from cdcctl.runtimes.downloads import Packages
from cdcctl.settings import Settings
from cdcctl.warehouses.snowflake.plugin import SnowflakePlugin


@pytest.mark.parametrize(("served", "complaint"), [(b"altered", "was altered"), (b"published", "is not version 4")])
def test_the_jar_is_checked_against_its_published_sum_and_then_for_the_connector(tmp_path, served, complaint):
    folder = tmp_path / "com/snowflake/snowflake-kafka-connector/4.1.0"
    folder.mkdir(parents=True)
    (folder / "snowflake-kafka-connector-4.1.0.jar").write_bytes(served)
    (folder / "snowflake-kafka-connector-4.1.0.jar.sha1").write_text(hashlib.sha1(b"published").hexdigest())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        settings = Settings(cache=tmp_path / "cache", maven_url=f"http://127.0.0.1:{mirror.server_port}")
        with pytest.raises(CdcctlError, match=complaint):
            SnowflakePlugin().build(Packages(settings), settings, Progress())
        mirror.shutdown()
    assert not SnowflakePlugin().path(Packages(settings)).exists()
