"""Records that could not be read: setting them aside, and what users do with them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from confluent_kafka import Message
from pydantic import BaseModel, ConfigDict

from cdcctl.clients.kafka import Kafka, Record, header
from cdcctl.errors import UsageError
from cdcctl.folder import mailbox
from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope
from cdcctl.value import digest

_ERRORS = "__connect.errors."
_ID = "cdcctl.id"


@dataclass(frozen=True)
class DeadLetter:
    id: str
    topic: str
    offset: int
    cause: str
    # The sink that set it aside, or the loader.
    connector: str
    set_aside_at: float
    key: bytes | None
    value: bytes | None


def set_aside(
    home: Home, kafka: Kafka, unreadable: Sequence[tuple[Message, str]], topic_ids: Mapping[str, str]
) -> None:
    """A record has the same id whoever meets it and however often, so it is listed once."""
    records = []
    for message, why in unreadable:
        topic = message.topic() or ""
        about = {
            "topic": topic,
            "partition": "0",
            "offset": str(message.offset()),
            "connector.name": "loader",
            "stage": "VALUE_CONVERTER",
            "exception.message": why,
        }
        headers = {_ERRORS + name: text for name, text in about.items()}
        headers[_ID] = digest(topic, topic_ids.get(topic), message.offset())[:10]
        records.append(Record(message.key(), message.value(), headers))
    kafka.ensure_topics({home.topics.dead_letters: {}})
    kafka.send(home.topics.dead_letters, records)


def _text(message: Message, name: str) -> str:
    return (header(message, name) or b"").decode(errors="replace")


def parse(message: Message) -> DeadLetter:
    topic, offset = _text(message, _ERRORS + "topic"), _text(message, _ERRORS + "offset")
    return DeadLetter(
        id=_text(message, _ID) or digest(topic, offset)[:10],
        topic=topic,
        offset=int(offset) if offset.isdigit() else -1,
        cause=_text(message, _ERRORS + "exception.message"),
        connector=_text(message, _ERRORS + "connector.name"),
        set_aside_at=message.timestamp()[1] / 1000,
        key=message.key(),
        value=message.value(),
    )


def letters(home: Home, kafka: Kafka) -> list[DeadLetter]:
    found: dict[tuple[str, int, bytes | None], DeadLetter] = {}
    gone = set()
    for message in kafka.read(home.topics.dead_letters):
        if header(message, "cdcctl.removed"):
            gone.add(_text(message, "cdcctl.removed"))
            continue
        letter = parse(message)
        found.setdefault((letter.topic, letter.offset, letter.value), letter)
    return [letter for letter in found.values() if letter.id not in gone]


def choose(home: Home, kafka: Kafka, ids: Sequence[str]) -> list[DeadLetter]:
    """Those with the ids, or all."""
    found = {letter.id: letter for letter in letters(home, kafka)}
    if unknown := [wanted for wanted in ids if wanted not in found]:
        raise UsageError(f"There is no dead letter {unknown[0]}.", "`cdcctl dlq list` shows their ids.")
    return [found[wanted] for wanted in dict.fromkeys(ids or found)]


def remove(home: Home, kafka: Kafka, chosen: Sequence[DeadLetter]) -> None:
    """Takes them off the list; once it is empty, their bytes are deleted too."""
    topic = home.topics.dead_letters
    if chosen:
        kafka.send(topic, [Record(None, None, {"cdcctl.removed": letter.id}) for letter in chosen])
        end = kafka.ends([topic])
        if not letters(home, kafka):
            kafka.trim(end)


class _Spooled(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    records: list[Record] | None = None


def erase(home: Home, kafka: Kafka, origins: Collection[str]) -> None:
    """Removes the bytes of these topics' letters. Kafka is sure to remove a file only with its whole topic."""
    topic = home.topics.dead_letters
    spool = Document(home.path / "dead-letters.json", _Spooled)
    if not spool.path.exists() and not any(kafka.ends(kafka.topics([topic])).values()):
        return
    # The others wait in a file, so that a keeper that is killed loses none. One that is sent twice is listed once.
    found = (Record(m.key(), m.value(), _headers(m), m.timestamp()[1]) for m in kafka.read(topic))
    records = [*(spool.load().records or []), *found]
    kept = [record for record in records if record.headers.get(_ERRORS + "topic") not in origins]
    spool.save(_Spooled(records=kept))
    kafka.delete_topics([topic])
    kafka.ensure_topics({topic: {}})
    kafka.send(topic, kept)
    spool.path.unlink()


def _headers(message: Message) -> dict[str, str]:
    return {name: _text(message, name) for name in dict(message.headers() or [])}


def replay(home: Home, chosen: Sequence[DeadLetter]) -> list[DeadLetter]:
    """Sends the source's present row for each letter whose key can be read, so no old row can win. Returns those."""
    table_schemas = {
        table_state.route.topic: table_state.table_schema for table_state in home.pipeline_state.read().followed
    }
    replayed = []
    for letter in chosen:
        table_schema = table_schemas.get(letter.topic)
        if table_schema and (key := _key_texts(table_schema, letter.key)):
            mailbox.send(home, mailbox.Request(type="repair", tables=[table_schema.id], keys=[key]))
            replayed.append(letter)
    return replayed


def _key_texts(table_schema: TableSchema, key: bytes | None) -> list[str] | None:
    if not key or not key.startswith(envelope.prefix(table_schema.key_schema_id)) or not table_schema.repairable:
        return None
    try:
        values = envelope.Reader(envelope.key_schema(table_schema)).read(key).values()
    except envelope.Unreadable:
        return None
    return [envelope.as_text(value) for value in values]
