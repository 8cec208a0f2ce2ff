import subprocess

from cdcctl.source import replication
from tests.support import postgres
from tests.support.command import eventually


def test_a_sender_that_decodes_in_silence_is_told_from_one_that_waits(tmp_path):
    with postgres.server() as source, source.connect() as connection:
        source.sql("CREATE TABLE unpublished (n int); CREATE PUBLICATION none")
        source.sql("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')")
        options = ["-S", "slot", "-o", "proto_version=1", "-o", "publication_names=none", "-f", tmp_path / "out"]

        def decodes_a_large_transaction():
            source.sql("INSERT INTO unpublished SELECT generate_series(1, 200000)")
            return replication.sender_is_decoding(connection, "slot")

        assert not replication.sender_is_decoding(connection, "slot")
        with subprocess.Popen([source.programs / "pg_recvlogical", "-d", source.url(), "--start", *options]) as reader:
            try:
                eventually(decodes_a_large_transaction)
                eventually(lambda: not replication.sender_is_decoding(connection, "slot"))
                assert source.sql("SELECT active FROM pg_replication_slots") == [(True,)]
            finally:
                reader.kill()
