"""`keys rotate`. At every step each user has a key in Snowflake that the folder holds too."""

import time

from pydantic import BaseModel

from cdcctl.clients.connect import ConnectorStatus
from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.folder.files import Document
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.snowflake import sink
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import HOLDERS, Holder
from cdcctl.warehouses.snowflake.provisioning import run_as_admin
from cdcctl.warehouses.snowflake.sessions import Session

_MOVE_SECONDS = 180


class Rotation(BaseModel):
    """The fingerprints of the keys to retire, for as long as a rotation is under way."""

    old: dict[Holder, str] = {}


def _journal(access: Access) -> Document[Rotation]:
    return Document(access.keys.folder / "rotation.json", Rotation)


def is_under_way(access: Access) -> bool:
    return bool(_journal(access).read().old)


def steps(access: Access) -> list[str]:
    old = _journal(access).read().old or {holder: access.keys.of(holder).fingerprint for holder in HOLDERS}
    users = access.objects.users
    due = [holder for holder in HOLDERS if access.keys.of(holder).fingerprint == old[holder]]
    return [
        *(f"put a new key in the free slot of {users[holder]}, and log in with it" for holder in due),
        "move the connector to its new key",
        *(f"retire {old[holder]} from {users[holder]}" for holder in HOLDERS),
    ]


def rotate(access: Access, runtime: Runtime, progress: Progress) -> None:
    """Starts a rotation, or finishes the one that was interrupted."""
    journal, current = _journal(access), {holder: access.keys.of(holder).fingerprint for holder in HOLDERS}
    with access.home.exclusively("keys rotate"), access.admin() as admin:
        run_as_admin(admin, ["USE ROLE SECURITYADMIN"])
        old = journal.read().old or current
        # All users are looked at before any is changed.
        slots = {holder: _free_slot(access, admin, holder) for holder in HOLDERS if current[holder] == old[holder]}
        journal.save(Rotation(old=old))
        for holder, slot in slots.items():
            with progress.step(f"Giving {access.objects.users[holder]} a new key"):
                _introduce(access, admin, holder, slot)
        with progress.step("Moving the connector to its new key"):
            _move_connector(access, runtime)
        for holder, user in access.objects.users.items():
            held = [slot for slot, fingerprint in admin.key_slots(user).items() if fingerprint == old[holder]]
            run_as_admin(admin, [f"ALTER USER {quote(user)} UNSET {slot}" for slot in held])
        sink.remove_old_keys(access)
        journal.path.unlink()


def _free_slot(access: Access, admin: Session, holder: Holder) -> str:
    user, key = access.objects.users[holder], access.keys.of(holder)
    slots, waiting = admin.key_slots(user), key.path.with_suffix(".next")
    if key.fingerprint not in slots.values():
        raise Unhealthy(f"{user} does not have this folder's key.", "Run `cdcctl snowflake bootstrap` first.")
    usable = (None, key.fingerprint, access.keys.read(waiting).fingerprint if waiting.exists() else None)
    in_use = next(slot for slot, fingerprint in slots.items() if fingerprint == key.fingerprint)
    other = next(slot for slot in slots if slot != in_use)
    if slots[other] not in usable:
        raise CdcctlError(
            f"The other slot of {user} holds a key that is not this folder's, {slots[other]}.",
            f"If nothing uses it, run ALTER USER {user} UNSET {other}; then rotate again.",
        )
    return other


def _introduce(access: Access, admin: Session, holder: Holder, slot: str) -> None:
    old = access.keys.of(holder)
    # Locked as the old one is, since a running keeper must be able to open it.
    new = access.keys.ensure(old.path.with_suffix(".next"), access.keys.passphrase if old.encrypted else None)
    run_as_admin(admin, [f"ALTER USER {quote(access.objects.users[holder])} SET {slot} = '{new.public_text}'"])
    access.log_in(holder, key=new).close()
    new.path.replace(old.path)


def _move_connector(access: Access, runtime: Runtime) -> None:
    """The keeper sees the new key by itself. A stopped pipeline takes it up when it starts."""
    if not access.in_use or not access.home.is_running():
        return
    deadline, reference = time.monotonic() + _MOVE_SECONDS, sink.key_reference(runtime, access)
    names = {each.name(access.home) for each in sink.SINKS}

    def moved(status: ConnectorStatus) -> bool:
        tasks = runtime.connect.task_configs(status.name)
        return status.running and {task["snowflake.private.key"] for task in tasks} == {reference}

    while not all(moved(status) for status in runtime.connect.statuses().values() if status.name in names):
        if time.monotonic() > deadline:
            fix = (
                "See `cdcctl status`"
                if runtime.owns_services
                else "Give the workers the secrets of a new `cdcctl bundle`"
            )
            raise Unhealthy(
                "The connector is not running with its new key yet, so the old keys were not retired.",
                f"{fix}, then run `cdcctl keys rotate` again.",
            )
        time.sleep(0.5)
