"""Keys, bootstrap, rotation and teardown, through the real driver, on the stand-in account."""

import itertools
import json
import stat
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as pem

from cdcctl.errors import CdcctlError
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.warehouses.snowflake.account import HOLDERS
from cdcctl.warehouses.snowflake.key_rotation import rotate
from cdcctl.warehouses.snowflake.provisioning import bootstrap
from tests.support.command import ROOT, Cdcctl
from tests.support.postgres import free_port
from tests.support.snowflake.account import ADMIN_PASSWORD, fingerprint
from tests.support.snowflake.refusals import Refused, Unavailable

USERS = ("CDC_KAFKA_USER", "CDC_OWNER_USER", "CDC_READER_USER")
# Connect's own, for any sink.
FRAMEWORK = (
    *("connector.class", "tasks.max", "topics", "key.converter", "value.converter", "header.converter", "transforms"),
    *("consumer.override.", "producer.override.", "errors.retry.", "errors.deadletterqueue."),
)


@pytest.fixture
def admin(access, tmp_path):
    """With keys, and with the account's administrator as the default connection."""
    return Cdcctl(tmp_path)


def fingerprints(cdcctl, **environment):
    return {key["user"]: key["fingerprint"] for key in cdcctl.json("keys", "show", **environment)["keys"]}


def fingerprint_of(path):
    public = pem.load_pem_private_key(path.read_bytes(), None, unsafe_skip_rsa_key_validation=True).public_key()
    return fingerprint(public.public_bytes(pem.Encoding.DER, pem.PublicFormat.SubjectPublicKeyInfo))


def refuse(account, when, message="The network went away."):
    def intercept(entry):
        if when(entry):
            raise Refused(message)

    account.intercept = intercept


def refuse_after(account, changes):
    """Lets that many changes and logins through, and no more."""
    counter = itertools.count()
    refuse(account, lambda entry: entry.startswith(("CREATE", "ALTER", "GRANT", "LOGIN")) and next(counter) >= changes)


def test_keys_are_private_and_never_overwritten(cdcctl):
    made = cdcctl.json("keys", "gen")
    assert made["made"] == list(USERS)
    contents = {}
    for key in made["keys"]:
        path = Path(key["path"])
        contents[path] = path.read_text()
        assert contents[path].startswith("-----BEGIN PRIVATE KEY-----")
        assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
        assert key["fingerprint"] == fingerprint_of(path)
    again = cdcctl.run("keys", "gen")
    assert {path: path.read_text() for path in contents} == contents
    assert len(set(contents.values())) == 3
    assert "were kept" in again.stderr
    assert not any(text.splitlines()[8] in again.stdout + json.dumps(made) for text in contents.values())


def test_a_passphrase_encrypts_the_keys_and_is_not_remembered(account, tmp_path):
    cdcctl, secret = Cdcctl(tmp_path), "pass phrase é"
    assert "no terminal" in cdcctl.fails("keys", "gen", "--passphrase", code=2)
    cdcctl.run("keys", "gen", "--passphrase", CDCCTL_SNOWFLAKE_KEY_PASSPHRASE=secret)
    assert pem.load_pem_private_key((cdcctl.home / "keys/sink.p8").read_bytes(), secret.encode()).key_size == 2048
    assert "needs its passphrase" in cdcctl.fails("keys", "show", code=2)
    assert "does not open it" in cdcctl.fails("keys", "show", code=2, CDCCTL_SNOWFLAKE_KEY_PASSPHRASE="another")
    for command in (("snowflake", "bootstrap"), ("keys", "rotate")):
        cdcctl.run(*command, CDCCTL_SNOWFLAKE_KEY_PASSPHRASE=secret)
    assert "ENCRYPTED" in (cdcctl.home / "keys/owner.p8").read_text()
    assert not any("pass phrase" in path.read_text() for path in cdcctl.home.rglob("*") if path.is_file())


def test_a_dry_run_prints_what_bootstrap_runs_and_needs_no_login(admin, account):
    printed = admin.run("snowflake", "bootstrap", "--dry-run", SNOWFLAKE_HOME=str(admin.folder)).stdout
    assert account.history == []
    done = admin.run("snowflake", "bootstrap")
    ran = account.history[account.history.index("USE ROLE USERADMIN") :]
    assert [line.removesuffix(";") for line in printed.splitlines()] == ran[:-3]
    assert ran[-3:] == [f"LOGIN {user} {key}" for user, key in fingerprints(admin).items()]
    assert ADMIN_PASSWORD not in done.stdout + done.stderr
    assert not account.awake
    assert {grant[1:] for grant in account.grants if grant[0] == "CDC_KAFKA_ROLE"} == {
        ("USAGE", "DATABASE", "CDC_PIPELINE"),
        ("USAGE", "SCHEMA", "CDC_PIPELINE.REALTIME_RAW"),
        ("CREATE PIPE", "SCHEMA", "CDC_PIPELINE.REALTIME_RAW"),
    }


@pytest.mark.slow
def test_a_bootstrap_cut_at_any_step_is_finished_by_the_next(access, account):
    steps = bootstrap(access, Progress(), replace_keys=False)
    whole = account.objects, account.grants, account.keys
    for cut in range(len([step for step in steps if not step.startswith("USE")]) + len(USERS)):
        account.reset()
        refuse_after(account, cut)
        with pytest.raises(CdcctlError, match="network went away"):
            bootstrap(access, Progress(), replace_keys=False)
        refuse(account, lambda _: False)
        bootstrap(access, Progress(), replace_keys=False)
        assert (account.objects, account.grants, account.keys) == whole


def test_bootstrap_leaves_another_pipelines_keys_alone(admin, access, account, tmp_path_factory):
    bootstrap(access, Progress(), replace_keys=False)
    before = dict(account.keys)
    other = Cdcctl(tmp_path_factory.mktemp("other"))
    other.run("keys", "gen")
    assert "--replace-keys" in other.fails("snowflake", "bootstrap", code=1)
    assert account.keys == before
    other.run("snowflake", "bootstrap", "--replace-keys")
    assert "does not accept the key" in admin.fails("up", "--warehouse", "snowflake", code=4)


def test_rotation_proves_each_new_key_before_it_retires_an_old_one(admin, access, account):
    bootstrap(access, Progress(), replace_keys=False)
    old = fingerprints(admin)
    assert len(admin.json("keys", "rotate", "--dry-run")["would"]) == 7
    account.history.clear()
    new = {key["user"]: key["fingerprint"] for key in admin.json("keys", "rotate")["keys"]}
    assert [entry.partition(" = ")[0] for entry in account.history if entry.startswith(("ALTER", "LOGIN"))] == [
        *(step for u in USERS for step in (f'ALTER USER "{u}" SET RSA_PUBLIC_KEY_2', f"LOGIN {u} {new[u]}")),
        *(f'ALTER USER "{user}" UNSET RSA_PUBLIC_KEY' for user in USERS),
    ]
    assert all(account.fingerprints(user) == {new[user]} != {old[user]} for user in USERS)

    rotated = dict(account.keys)
    admin.run("snowflake", "bootstrap")
    assert account.keys == rotated
    account.keys["CDC_OWNER_USER", "RSA_PUBLIC_KEY"] = b"someone else's"
    assert "not this folder's" in admin.fails("keys", "rotate", code=1)
    assert fingerprints(admin) == new


@pytest.mark.slow
def test_a_rotation_cut_at_any_step_keeps_every_login_and_is_finished_by_the_next(access, account):
    bootstrap(access, Progress(), replace_keys=False)
    paths = dict(zip(USERS, map(access.keys.path, HOLDERS), strict=True))
    for cut in range(9):
        old = {user: fingerprint_of(path) for user, path in paths.items()}
        refuse_after(account, cut)
        with pytest.raises(CdcctlError, match="network went away"):
            rotate(access, Pipeline(access.home).runtime, Progress())
        assert all(fingerprint_of(path) in account.fingerprints(user) for user, path in paths.items())
        refuse(account, lambda _: False)
        rotate(access, Pipeline(access.home).runtime, Progress())
        assert all(account.fingerprints(user) == {fingerprint_of(path)} != {old[user]} for user, path in paths.items())
        assert set(access.keys.folder.iterdir()) == set(paths.values())


def test_each_fault_is_named_with_its_fix(admin, account, tmp_path):
    up = ("up", "--warehouse", "snowflake")
    assert "No Snowflake account is named" in admin.fails(*up, code=2)
    assert "it has default" in admin.fails("snowflake", "bootstrap", "--connection", "absent", code=2)
    admin.run("snowflake", "bootstrap")

    (tmp_path / "empty.jar").write_text("")
    assert "not version 4" in admin.fails(*up, code=2, CDCCTL_SNOWFLAKE_CONNECTOR_JAR=str(tmp_path / "empty.jar"))
    nowhere = {"CDCCTL_MAVEN_URL": f"http://127.0.0.1:{account.port}/maven", "CDCCTL_CACHE": str(tmp_path / "cache")}
    assert "CDCCTL_SNOWFLAKE_CONNECTOR_JAR" in admin.fails(*up, code=3, **nowhere)

    account.grants.remove(("CDC_OWNER_ROLE", "CREATE VIEW", "SCHEMA", "CDC_PIPELINE.REALTIME"))
    assert "lacks CREATE VIEW on schema CDC_PIPELINE.REALTIME. Run `cdcctl snowflake boot" in admin.fails(*up, code=4)
    checks = admin.json("snowflake", "check", code=4)["checks"]
    assert [check["name"] for check in checks if check["status"] == "problem"] == ["grants of CDC_OWNER_ROLE"]

    refuse(account, lambda _: True, "Your free trial has ended and all of your virtual warehouses have been suspended.")
    assert "Add billing details" in admin.fails(*up, code=4)
    assert json.loads((admin.home / "pipeline.json").read_text())["demo"] is None


@pytest.mark.slow
def test_an_account_that_does_not_answer_is_named(admin):
    wrong = f"127.0.0.1:{free_port()}"
    assert "CDCCTL_SNOWFLAKE_ACCOUNT" in admin.fails("snowflake", "check", code=3, CDCCTL_SNOWFLAKE_ACCOUNT=wrong)


def test_an_administrator_of_another_account_changes_nothing(admin, account):
    assert "another with --connection" in admin.fails(
        "snowflake", "teardown", "--yes", code=2, CDCCTL_SNOWFLAKE_ACCOUNT=f"127.0.0.1:{free_port()}"
    )
    assert not [entry for entry in account.history if not entry.startswith("SELECT")]


def test_teardown_asks_and_drops_only_what_bootstrap_made(admin, account):
    theirs = {("WAREHOUSE", "CDC_WAREHOUSE"): {"comment": "the analysts'"}}
    account.objects |= theirs
    admin.run("snowflake", "bootstrap")
    table = ("OBJECT", "CDC_PIPELINE.REALTIME.BUDGET")
    account.objects[table] = {"owner": "ANALYST", "kind": "TABLE"}
    before = dict(account.objects)
    assert "--yes" in admin.fails("snowflake", "teardown", code=2)
    assert 'DROP USER IF EXISTS "CDC_KAFKA_USER";' in admin.run("snowflake", "teardown", "--dry-run").stdout
    assert account.objects == before

    assert len(admin.json("snowflake", "teardown", "--yes")["kept"]) == 3
    assert set(account.objects) == {*theirs, table, ("DATABASE", "CDC_PIPELINE"), ("SCHEMA", "CDC_PIPELINE.REALTIME")}
    del account.objects[table]
    admin.run("snowflake", "teardown", "--yes")
    assert account.objects == theirs


def test_suspend_can_be_repeated(admin, access, account):
    bootstrap(access, Progress(), replace_keys=False)
    account.awake = True
    assert admin.json("snowflake", "suspend", "--dry-run")["would_suspend"] and account.awake
    assert [admin.json("snowflake", "suspend")["suspended"] for _ in range(2)] == [True, False]


@pytest.mark.parametrize("name", ["snowflake-sink", "snowflake-jobs"])
def test_the_config_has_only_keys_that_the_connector_knows(cdcctl, name):
    known = (ROOT / "tests/support/snowflake/connector-4.1.0-keys.txt").read_text().split()
    config = cdcctl.json("connector", "show", name, "--dry-run", CDCCTL_SNOWFLAKE_ACCOUNT="MyOrg.My_Account")["config"]
    assert [key for key in config if key not in known and not key.startswith(FRAMEWORK)] == []
    assert config["snowflake.url.name"] == "https://myorg-my-account.snowflakecomputing.com:443"
    assert (config["snowflake.user.name"], config["snowflake.role.name"]) == ("CDC_KAFKA_USER", "CDC_KAFKA_ROLE")
    assert list(cdcctl.folder.iterdir()) == []


def test_a_call_that_is_never_answered_ends(account, access):
    def intercept(_entry):
        raise Unavailable

    bootstrap(access, Progress(), replace_keys=False)
    with access.log_in("owner", seconds=1) as session:
        account.intercept = intercept
        with pytest.raises(CdcctlError):
            session.run("SELECT 1")


def test_check_tries_the_whole_path_and_leaves_nothing(admin, access, account):
    bootstrap(access, Progress(), replace_keys=False)
    before = set(account.objects)
    checked = admin.json("snowflake", "check", CDCCTL_SNOWFLAKE_ACCOUNT=access.account.url)
    assert checked["ok"] and "purges" in [check["name"] for check in checked["checks"]]
    assert set(account.objects) == before
    assert not account.duckdb("FROM duckdb_tables() WHERE schema_name LIKE 'REALTIME%'")

    account.ingest_is_blocked = True
    (problem,) = [c for c in admin.json("snowflake", "check", code=4)["checks"] if c["status"] == "problem"]
    assert problem["name"] == "ingestion" and "HTTPS_PROXY" in problem["fix"]
    assert set(account.objects) == before


def test_the_user_of_query_holds_no_role_that_can_write(access, account):
    bootstrap(access, Progress(), replace_keys=False)
    assert {name for holder, *_, name in account.grants if holder == "CDC_READER_USER"} == {"CDC_READER_ROLE"}
    assert {privilege for role, privilege, *_ in account.grants if role == "CDC_READER_ROLE"} == {"USAGE"}


def test_the_connectors_driver_is_told_of_a_proxy(cdcctl):
    def config(**environment):
        shown = ("connector", "show", "snowflake-sink", "--dry-run")
        given = {"CDCCTL_SNOWFLAKE_ACCOUNT": "myorg-shop", "https_proxy": "http://me:s%40cret@127.0.0.1:3128"}
        return cdcctl.json(*shown, **given, **environment)["config"]

    proxied = config(no_proxy="")
    assert [proxied[f"jvm.proxy.{part}"] for part in ("host", "port", "username")] == ["127.0.0.1", "3128", "me"]
    assert "127.0.0.1" in proxied["jvm.nonProxy.hosts"] and "cret@" not in str(proxied)
    assert "jvm.proxy.host" not in config(no_proxy=".snowflakecomputing.com")


@pytest.mark.parametrize(
    ("hours", "credits"), [("", [14, 20]), ("0.25", [56, 80]), ("0.01", [720, 720]), ("0", [2.3, 3.3])]
)
def test_the_plan_gives_the_credits_a_month(cdcctl, hours, credits):
    plan = ("up", "--warehouse", "snowflake", "--runtime", "local", "--dry-run")
    estimate = cdcctl.json(*plan, CDCCTL_SNOWFLAKE_COMPACT_HOURS=hours)["monthly_cost"]
    assert [estimate["least_credits"], estimate["most_credits"]] == credits


def test_cost_reads_what_was_spent(admin, access, account):
    bootstrap(access, Progress(), replace_keys=False)
    assert "USAGE_VIEWER" in admin.fails("snowflake", "cost", code=4)
    account.duckdb(f"""
        ATTACH ':memory:' AS SNOWFLAKE; CREATE SCHEMA SNOWFLAKE.ACCOUNT_USAGE; USE SNOWFLAKE.ACCOUNT_USAGE;
        CREATE TABLE WAREHOUSE_METERING_HISTORY
            (START_TIME, WAREHOUSE_NAME, CREDITS_USED_COMPUTE, CREDITS_USED_CLOUD_SERVICES) AS
            VALUES (now(), 'CDC_WAREHOUSE', 4, 0.5), (now(), 'BI', 9, 9),
                (now() - INTERVAL 9 DAY, 'CDC_WAREHOUSE', 2, 0);
        CREATE TABLE QUERY_ATTRIBUTION_HISTORY (START_TIME, WAREHOUSE_NAME, QUERY_TAG, CREDITS_ATTRIBUTED_COMPUTE) AS
            VALUES (now(), 'CDC_WAREHOUSE', 'cdcctl merge', 1), (now(), 'CDC_WAREHOUSE', NULL, 0.25);
        CREATE TABLE METERING_HISTORY (START_TIME, SERVICE_TYPE, NAME, CREDITS_USED) AS VALUES
            (now(), 'SNOWPIPE_STREAMING', 'ORDERS_{access.home.config.read().id.upper()}_1-STREAMING', 0.125),
            (now(), 'SNOWPIPE_STREAMING', 'THEIRS-STREAMING', 7)""")
    spent = admin.json("snowflake", "cost", "--days", "7")
    assert [spent[name] for name in ("compute", "cloud_services", "ingestion", "unattributed")] == [4, 0.5, 0.125, 2.75]
    assert spent["by_tag"] == {"cdcctl merge": 1, "others": 0.25}
    assert "6.62" in admin.run("snowflake", "cost").stdout
