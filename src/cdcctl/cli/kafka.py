"""`cdcctl kafka`."""

from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, examples
from cdcctl.cli.screens.console import emit

app = options.group("Connect your own consumers to the topics.")


@app.command(
    epilog=examples("kafka config > kcat.conf", "kafka config --java > client.properties", "kafka config --json")
)
def config(
    java: Annotated[bool, typer.Option("--java", help="For Java's clients, with the registry's properties.")] = False,
    admin: Annotated[bool, typer.Option("--admin", help="A login that may also write, and delete topics.")] = False,
    as_json: Json = False,
) -> None:
    """Print the properties, password included, of a librdkafka consumer that may read the topics.

    With --json, it prints those of the schema registry's client too.
    """
    from cdcctl.runtimes import consumer_access

    found = (consumer_access.for_java if java else consumer_access.for_librdkafka)(
        options.pipeline().runtime, admin=admin
    )
    if as_json:
        return emit(found)
    for name, value in (found.kafka | (found.registry if java else {})).items():
        # Only a certificate has line breaks. librdkafka's files have no escapes.
        text = value.replace("\\", "\\\\") if java else value
        print(f"{name}={text}".replace("\n", "\\n"))
    return None
