import pytest

from cdcctl import hosts
from cdcctl.clients import postgres
from cdcctl.clients.postgres_url import to_url
from cdcctl.source import failover
from cdcctl.source.replication import Slot
from cdcctl.source.source_connector import Position

HISTORY = '1\t0/3000060\tno recovery target specified\n\n3\t1/A0\tat restore point "2 0/1"\n'


def test_the_history_says_where_each_earlier_timeline_was_left():
    assert [failover.switch_point(HISTORY, each) for each in (1, 2, 3)] == [0x3000060, None, (1 << 32) + 0xA0]


def slot(confirmed, lost=False):
    return Slot(lost, None, 0, confirmed, failover=True)


@pytest.mark.parametrize(
    ("switched_at", "kept", "why"),
    [
        (200, slot(100), None),
        (199, slot(100), "lacks commits"),
        (None, slot(100), "restored"),
        (200, None, "without the replication slot"),
        (200, slot(50, lost=True), "without the replication slot"),
        (200, slot(101), "has let go of changes"),
    ],
)
def test_a_new_primary_must_have_all_that_was_read_and_its_slot_all_that_was_not(switched_at, kept, why):
    found = failover.why_unproven(switched_at, Position(replay_lsn=100, read_lsn=200), kept)
    assert why in found if why else found is None


def test_a_url_with_several_hosts_keeps_them_all_and_tries_the_last_primary_first():
    (given,) = postgres.parse("postgresql://me@a,[::1]:5433/app", "source")
    ordered = hosts.starting_with(given, ("::1", "5433"))
    assert to_url(ordered, with_password=True) == "postgresql://me@[::1]:5433,a:5432/app?target_session_attrs=primary"
    assert hosts.elsewhere(ordered, "[::2]") == {"user": "me", "dbname": "app", "host": "::2", "port": "5433"}
