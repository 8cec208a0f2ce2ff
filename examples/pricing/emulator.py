# /// script
# dependencies = ["moto[dynamodb]>=5.2,<6", "flask", "flask-cors", "cloudpickle"]
# ///
"""Kinesis, DynamoDB and DynamoDB Streams on loopback, with moto. It saves its data only when it is stopped."""

import logging
import random
import signal
import threading
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import aws
import cloudpickle
import create_resources
import market
from moto.core import DEFAULT_ACCOUNT_ID
from moto.dynamodb.models import dynamodb_backends
from moto.kinesis.models import Stream, kinesis_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from cdcctl.streams import services

_TARGETS = ("Kinesis_", "DynamoDB_", "DynamoDBStreams_")


def split_shards_as_kinesis_does() -> None:
    """Moto goes on writing to a shard that was split, and numbers that shard's records anew."""
    find, split = Stream.get_shard_for_key, Stream.split_shard

    def find_open(stream: Stream, *key: str) -> Any:
        return find(SimpleNamespace(shards={name: each for name, each in stream.shards.items() if each.is_open}), *key)

    def split_in_place(stream: Stream, name: str, hash_key: str) -> None:
        parent = stream.shards[name]
        records, parent.records = parent.records, {}
        try:
            split(stream, name, hash_key)
        finally:
            parent.records = records

    Stream.get_shard_for_key, Stream.split_shard = find_open, split_in_place


def main() -> None:
    split_shards_as_kinesis_does()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    saved, stopping, turn = services.folder() / "emulator.pickle", threading.Event(), threading.Lock()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    stores = (
        kinesis_backends[DEFAULT_ACCOUNT_ID][aws.REGION].streams,
        dynamodb_backends[DEFAULT_ACCOUNT_ID][aws.REGION].tables,
    )
    if is_kept := saved.exists():
        for store, content in zip(stores, cloudpickle.loads(saved.read_bytes()), strict=True):
            store.update(content)
        # If it is killed, it starts empty: consumers would take an older stream for the one that they had read.
        saved.unlink()
    moto = DomainDispatcherApplication(create_backend_app)

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        # Moto has other services, and some of those call out or run code.
        if environ["PATH_INFO"] != "/" or not environ.get("HTTP_X_AMZ_TARGET", "").startswith(_TARGETS):
            start_response("404 Not Found", [("Content-Length", "0")])
            return []
        # Its conditional write is not atomic by itself.
        with turn:
            return list(moto(environ, start_response))

    server = make_server("127.0.0.1", services.port("emulator"), application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    if not is_kept:
        create_resources.create()
        draw = random.Random(1)
        first = [market.event(draw, segment, days) for days in range(market.NIGHTS) for segment in market.SEGMENTS]
        market.publish(aws.client("kinesis"), first)
    stopping.wait()
    turn.acquire()
    (written := saved.with_suffix(".new")).write_bytes(cloudpickle.dumps(stores))
    written.replace(saved)


if __name__ == "__main__":
    main()
