import json
from contextlib import closing
from pathlib import Path

import psutil

from cdcctl.runtimes.compose.runtime import CONTAINERS
from tests.runtimes.compose.containers.conftest import IMAGES, belongings, docker
from tests.support import monitoring, stranger
from tests.support.command import eventually
from tests.support.exactness import assert_demo_exact

OVERRIDE = "services:\n  registry:\n    labels:\n      mine: kept\n"


def inspect(ids):
    found = json.loads(docker("inspect", *ids))
    return {container["Config"]["Labels"]["com.docker.compose.service"]: container for container in found}


def orders(cdcctl):
    return cdcctl.sql("SELECT count(*), sum(total_amount) FROM orders")


def listening_in(container):
    """On Linux, every user of the machine reaches a container's own address, and so its unpublished ports."""
    (network,) = container["NetworkSettings"]["Networks"].values()
    tables = Path(f"/proc/{container['State']['Pid']}/net").glob("tcp*")
    sockets = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [(network["IPAddress"], int(local[-4:], 16)) for _, local, _, state, *_ in sockets if state == "0A"]


def assert_well_contained(cdcctl):
    ids = cdcctl.run("compose", "--", "ps", "--quiet").stdout.split()
    containers = inspect(ids)
    assert set(containers) == set(CONTAINERS) - ({"grafana"} if IMAGES else set())
    assert containers["registry"]["Config"]["Labels"]["mine"] == "kept"
    published = [bound for found in containers.values() for bound in found["NetworkSettings"]["Ports"].values()]
    assert {address["HostIp"] for bound in published for address in bound or ()} == {"127.0.0.1"}
    shown = json.dumps(containers) + cdcctl.run("compose", "config").stdout + cdcctl.run("logs", "-n", "5000").stdout
    secrets = cdcctl.pipeline.home.secrets.read()
    passwords = (secrets.demo_password, secrets.signing, secrets.api, *secrets.logins.passwords())
    assert not [secret for secret in passwords if secret in shown]
    addresses = [("127.0.0.1", int(address["HostPort"])) for bound in published for address in bound or ()]
    addresses += [address for container in containers.values() for address in listening_in(container)]
    stranger.assert_refused(cdcctl, addresses + stranger.listening(cdcctl))

    def all_pass_their_checks():
        states = [found["State"] for found in inspect(ids).values()]
        return {state["Health"]["Status"] for state in states if "Health" in state} == {"healthy"}

    eventually(all_pass_their_checks)


def assert_monitored(cdcctl):
    eventually(lambda: monitoring.targets(cdcctl) == dict.fromkeys(["keeper", "kafka", "connect"], "up"))
    eventually(lambda: monitoring.query(cdcctl, "cdcctl_freshness_seconds"))
    if IMAGES:
        (warning,) = cdcctl.json("status", code=None)["warnings"]
        assert warning["message"].startswith("The pipeline runs without Grafana. Could not pull")
        return
    admin = "admin", (cdcctl.home / "conf/grafana/admin-password").read_text()
    api = cdcctl.pipeline.runtime.url("grafana") + "/api"
    assert (
        monitoring.get(f"{api}/dashboards/uid/cdcctl", auth=admin).json()["dashboard"]["title"] == "CDC Pipeline Health"
    )
    assert monitoring.get(f"{api}/datasources/uid/cdcctl/health", auth=admin).json()["status"] == "OK"


def kill_under_load(cdcctl):
    runtime = cdcctl.pipeline.runtime
    before = {name: cdcctl.pid(name) for name in ("kafka", "connect")}
    with cdcctl.start("load", "--rate", "50", "--seed", "1") as load, closing(runtime.log("kafka")) as log:
        try:
            followed, seeded = log.new_lines(), orders(cdcctl)
            eventually(lambda: orders(cdcctl)[0][0] > seeded[0][0] + 50)
            runtime.signal("kafka", "KILL")
            runtime.signal("connect", "KILL")
            eventually(lambda: all(cdcctl.pid(name) not in (None, pid) for name, pid in before.items()))
            # The log is followed across the restart, and the first start is not told again.
            eventually(lambda: followed.extend(log.new_lines()) or "Kafka Server started" in "".join(followed))
            assert "".join(followed).count("Kafka Server started") == 1
        finally:
            load.terminate()
        said = load.communicate()
    assert load.returncode == 0, said


def test_the_demo_stays_exact_through_kills_and_a_restart_and_leaves_nothing(cdcctl):
    override = cdcctl.folder / "compose.cdcctl.yaml"
    override.write_text(OVERRIDE)
    (cdcctl.folder / ".env").write_text("another program's line\n")

    assert "under Docker Compose" in cdcctl.run("up").stderr
    project, supervisor = cdcctl.pipeline.runtime.project.name, cdcctl.pipeline.runtime.supervisor
    assert_demo_exact(cdcctl)
    eventually(lambda: {service["state"] for service in cdcctl.json("status")["services"]} == {"running"})
    assert_monitored(cdcctl)
    assert_well_contained(cdcctl)
    assert cdcctl.run("source", "shell", "-XAtc", "SELECT current_database()").stdout == "ecommerce\n"

    # The healing does not depend on a file that the user is in the middle of editing.
    override.write_text("services: [")
    kill_under_load(cdcctl)
    assert_demo_exact(cdcctl)
    override.write_text(OVERRIDE)

    kept = orders(cdcctl)
    cdcctl.run("down")
    assert not docker("ps", "--quiet", f"--filter=name={project}")
    assert "Kafka Server started" in cdcctl.run("logs", "kafka", "-n", "5000").stdout
    cdcctl.run("up")
    assert orders(cdcctl) == kept
    cdcctl.run("load", "--rate", "50", "--duration", "2", "--seed", "2")
    assert_demo_exact(cdcctl)
    assert cdcctl.table("public", "orders").copies == 1
    assert_monitored(cdcctl)

    daemons = [psutil.Process(process.pid) for process in supervisor.processes().values() if process.pid]
    assert daemons and belongings(project)
    cdcctl.run("destroy", "--yes")
    assert not belongings(project)
    assert not [daemon for daemon in daemons if daemon.is_running()]
    assert sorted(path.name for path in cdcctl.folder.iterdir()) == [".env", override.name]
    assert override.read_text() == OVERRIDE
