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
from cdcctl.warehouses.snowflake.key_rotation import rotate
from cdcctl.warehouses.snowflake.provisioning import bootstrap
from tests.support.command import ROOT, Cdcctl
from tests.support.postgres import free_port
from tests.support.snowflake.account import ADMIN_PASSWORD, Refused, Unavailable, fingerprint

USERS = ("CDC_KAFKA_USER", "CDC_OWNER_USER")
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
    assert len(set(contents.values())) == 2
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
    assert [line.removesuffix(";") for line in printed.splitlines()] == ran[:-2]
    assert ran[-2:] == [f"LOGIN {user} {key}" for user, key in fingerprints(admin).items()]
    assert ADMIN_PASSWORD not in done.stdout + done.stderr
    assert not account.awake
    assert {grant[1:] for grant in account.grants if grant[0] == "CDC_KAFKA_ROLE"} == {
        ("USAGE", "DATABASE", "CDC_PIPELINE"),
        ("USAGE", "SCHEMA", "CDC_PIPELINE.REALTIME_RAW"),
        ("CREATE PIPE", "SCHEMA", "CDC_PIPELINE.REALTIME_RAW"),
    }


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
    assert len(admin.json("keys", "rotate", "--dry-run")["would"]) == 5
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


def test_a_rotation_cut_at_any_step_keeps_both_logins_and_is_finished_by_the_next(access, account):
    bootstrap(access, Progress(), replace_keys=False)
    paths = dict(zip(USERS, (access.keys.path("sink"), access.keys.path("owner")), strict=True))
    for cut in range(6):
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
    assert admin.json("snowflake", "check")["ok"]

    (tmp_path / "empty.jar").write_text("")
    assert "not version 4" in admin.fails(*up, code=2, CDCCTL_SNOWFLAKE_CONNECTOR_JAR=str(tmp_path / "empty.jar"))
    nowhere = {"CDCCTL_MAVEN_URL": f"http://127.0.0.1:{account.port}/maven", "CDCCTL_CACHE": str(tmp_path / "cache")}
    assert "CDCCTL_SNOWFLAKE_CONNECTOR_JAR" in admin.fails(*up, code=3, **nowhere)

    account.grants.remove(("CDC_OWNER_ROLE", "CREATE VIEW", "SCHEMA", "CDC_PIPELINE.REALTIME"))
    assert "lacks CREATE VIEW on schema CDC_PIPELINE.REALTIME. Run `cdcctl snowflake boot" in admin.fails(*up, code=4)
    checks = admin.json("snowflake", "check", code=4)["checks"]
    assert [check["name"] for check in checks if check["status"] != "ok"] == ["grants of CDC_OWNER_ROLE"]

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
