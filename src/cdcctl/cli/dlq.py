"""`cdcctl dlq`."""

import base64
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, Yes, examples
from cdcctl.cli.screens.console import counted, emit, say, show, table

if TYPE_CHECKING:
    from cdcctl.topics.dead_letters import DeadLetter

app = options.group("See, replay and purge records that could not be read.")
Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Without any, all.")]


def _summary(letter: "DeadLetter") -> dict[str, object]:
    when = datetime.fromtimestamp(letter.set_aside_at, UTC).isoformat(timespec="seconds")
    origin = {"topic": letter.topic, "offset": letter.offset}
    return {"id": letter.id, **origin, "bytes": len(letter.value or b""), "set_aside_at": when, "cause": letter.cause}


@app.command("list")
def list_letters(as_json: Json = False) -> None:
    """Show each dead letter, with its origin and cause."""
    from cdcctl.topics import dead_letters

    pipeline = options.running()
    records = list(map(_summary, dead_letters.letters(pipeline.home, pipeline.runtime.kafka)))
    if as_json:
        emit({"records": records})
    elif records:
        show(
            table(
                ["ID", "TOPIC", "OFFSET", "BYTES", "SET ASIDE", "CAUSE"],
                [list(r.values()) for r in records],
                right=(2, 3),
            )
        )
    else:
        say("There are no dead letters.")


@app.command("show")
def show_letter(
    letter_id: Annotated[str, typer.Argument(metavar="ID", help="From `dlq list`.")], as_json: Json = False
) -> None:
    """Show one dead letter, with its bytes."""
    from cdcctl.topics import dead_letters

    pipeline = options.running()
    (letter,) = dead_letters.choose(pipeline.home, pipeline.runtime.kafka, [letter_id])
    content = {"key": letter.key, "value": letter.value}
    if as_json:
        encoded = {
            f"{name}_base64": None if raw is None else base64.b64encode(raw).decode() for name, raw in content.items()
        }
        emit(_summary(letter) | encoded)
    else:
        show(
            table(
                ["", ""], (_summary(letter) | {name: repr(raw and raw[:4096]) for name, raw in content.items()}).items()
            )
        )


@app.command(epilog=examples("dlq replay"))
def replay(ids: Ids = None, as_json: Json = False) -> None:
    """Send the source's present row for each dead letter whose key can be read."""
    from cdcctl.folder import waiting
    from cdcctl.topics import dead_letters

    pipeline = options.running()
    chosen = dead_letters.choose(pipeline.home, pipeline.runtime.kafka, ids or [])
    replayed = dead_letters.replay(pipeline.home, chosen)
    if replayed:
        waiting.wait(pipeline.home, 300)
        dead_letters.remove(pipeline.home, pipeline.runtime.kafka, replayed)
    left = [letter.id for letter in chosen if letter not in replayed]
    if as_json:
        return emit({"replayed": [letter.id for letter in replayed], "unreadable": left})
    say(f"Replayed {counted(len(replayed), 'dead letter')}.")
    return say(f"{len(left)} name no row, and stay in the list until `cdcctl dlq purge`.") if left else None


@app.command(epilog=examples("dlq purge --yes"))
def purge(ids: Ids = None, yes: Yes = False, as_json: Json = False) -> None:
    """Delete dead letters."""
    from cdcctl.topics import dead_letters

    pipeline = options.running()
    chosen = dead_letters.choose(pipeline.home, pipeline.runtime.kafka, ids or [])
    if chosen:
        options.confirm(f"Delete {counted(len(chosen), 'dead letter')}?", yes=yes)
    dead_letters.remove(pipeline.home, pipeline.runtime.kafka, chosen)
    emit({"purged": len(chosen)}) if as_json else say(f"Purged {counted(len(chosen), 'dead letter')}.")
