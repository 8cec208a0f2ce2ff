"""`cdcctl schema`."""

from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, examples
from cdcctl.cli.screens.console import emit, say, show, table

app = options.group("See the schema registry's subjects and versions.")
Subject = Annotated[str, typer.Argument(metavar="SUBJECT", help="A subject, a topic or a table.")]


@app.command("list")
def list_subjects(as_json: Json = False) -> None:
    """Show each subject and its versions."""
    registry = options.running().runtime.registry
    found = {subject: registry.versions(subject) for subject in registry.subjects()}
    if as_json:
        emit({"subjects": [{"subject": subject, "versions": versions} for subject, versions in found.items()]})
    else:
        show(
            table(
                ["SUBJECT", "VERSIONS"],
                [(subject, " ".join(map(str, versions))) for subject, versions in found.items()],
            )
        )


@app.command("show", epilog=examples("schema show orders", "schema show cdc.public.orders-key --json"))
def show_schema(
    subject: Subject,
    version: Annotated[int | None, typer.Option(min=1, metavar="N", help="Without it, the latest.")] = None,
    as_json: Json = False,
) -> None:
    """Show a version's fields; with --json, its whole Avro schema."""
    from cdcctl.topics import subjects

    pipeline = options.running()
    found = subjects.version(
        pipeline.runtime.registry, subjects.subject_for(pipeline.home, pipeline.runtime.registry, subject), version
    )
    if as_json:
        return emit(found)
    say(f"{found.subject}, version {found.version}, id {found.id}\n")
    rows = [(field.name, field.avro_type, field.source_type) for field in subjects.fields(found.schema)]
    return show(table(["FIELD", "AVRO", "POSTGRES"], rows))


@app.command(epilog=examples("schema diff orders", "schema diff orders 1 3"))
def diff(
    subject: Subject,
    older: Annotated[int | None, typer.Argument(min=1, metavar="[FROM]", help="Without it, the one before TO.")] = None,
    newer: Annotated[int | None, typer.Argument(min=1, metavar="[TO]", help="Without it, the latest.")] = None,
    as_json: Json = False,
) -> None:
    """Show what changed between two versions, and whether it was backward compatible."""
    from cdcctl.topics import subjects

    pipeline = options.running()
    found = subjects.diff(
        pipeline.runtime.registry, subjects.subject_for(pipeline.home, pipeline.runtime.registry, subject), older, newer
    )
    emit(found) if as_json else say("\n".join(found.lines()))
