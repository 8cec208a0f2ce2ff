"""What a real engine says when it cannot start the pipeline, and that the attempt leaves nothing."""

import socket

from cdcctl.folder.home import Home
from tests.runtimes.compose.containers.conftest import belongings
from tests.support.postgres import free_port


def test_a_stopped_engine(cdcctl):
    said = cdcctl.fails("up", "--runtime", "compose", code=3, DOCKER_HOST="unix:///nonexistent/docker.sock")
    assert "not running" in said and "--runtime local" in said


def test_a_failed_pull(cdcctl):
    image = f"127.0.0.1:{free_port()}/java:1"
    said = cdcctl.fails("up", code=3, CDCCTL_JAVA_IMAGE=image)
    assert f"Could not pull the image {image}" in said and "--runtime local" in said


def test_an_override_that_compose_refuses(cdcctl):
    (cdcctl.folder / "compose.cdcctl.yaml").write_text("services:\n  kafka:\n    memory_limit: 1g\n")
    said = cdcctl.fails("up", code=2)
    assert "compose.cdcctl.yaml" in said and "memory_limit" in said


def test_a_port_in_use(cdcctl):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        # Every other service waits for this one, so that none is started in vain.
        others = ("kafka", "flink-jobmanager", "flink-gateway")
        (cdcctl.folder / "compose.cdcctl.yaml").write_text(
            f"services:\n  postgres: {{ports: ['127.0.0.1:{port}:1']}}\n"
            + "".join(f"  {name}: {{depends_on: [postgres]}}\n" for name in others)
        )
        assert f"Port {port} is in use" in cdcctl.fails("up", code=1)
    assert not belongings(f"cdcctl-{Home(cdcctl.home).config.read().id}")
