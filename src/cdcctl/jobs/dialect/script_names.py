"""The ${...} names in a script's strings, and what a script must keep to where it uses them."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from cdcctl.folder.logins import Login
from cdcctl.jobs.dialect.job_files import Definition, Script
from cdcctl.jobs.dialect.sql_text import Mistake, Token, Tokens, keyword_at, render
from cdcctl.tables.patterns import exactly, literal

FROM_USER = ("env.", "secret.")
# $${ stands for a plain ${.
_NAME = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
# Flink leaves the values of such options out of its messages and pages.
_HIDDEN_OPTION = re.compile(r"password|secret|token|apikey|jaas\.config|basic-auth", re.IGNORECASE)
_MESSAGES = "debezium.message.prefix"
_REGISTRY_URL = re.compile(r"(.*avro-confluent)(?:\.schema-registry)?\.url")
_KAFKA_CONNECTORS = ("kafka", "upsert-kafka")


def is_secret(name: str) -> bool:
    return name == "source.password" or name.startswith("secret.")


def used(tokens: Tokens) -> Iterator[tuple[str, Token]]:
    for token in (token for token in tokens if token.kind == "string"):
        yield from ((found[1], token) for found in _NAME.finditer(token.value) if found[1] is not None)


def fill(text: str, values: Mapping[str, str]) -> str:
    return _NAME.sub(lambda found: "${" if found[1] is None else values[found[1]], text)


def filled(tokens: Tokens, values: Mapping[str, str]) -> list[Token]:
    return [token.spelt(literal(fill(token.value, values))) if token.kind == "string" else token for token in tokens]


def setup_text(
    script: Script, statement: Tokens, values: Mapping[str, str], kafka: Mapping[str, str], registry: Login
) -> str:
    """With the logins of the pipeline's Kafka and registry, in each table that uses those and names none."""
    added = {
        id(table.options["connector"]): "".join(
            f", {literal(key)} = {literal(value)}" for key, value in options.items()
        )
        for table in script.definitions
        if (options := _added_options(table, values, kafka) | _registry_options(table, values, registry))
    }
    return render(
        token.spelt(token.text + added[id(written)]) if id(written) in added else token
        for written, token in zip(statement, filled(statement, values), strict=True)
    )


def _added_options(table: Definition, values: Mapping[str, str], login: Mapping[str, str]) -> dict[str, str]:
    # postgres-cdc fails on a logical message that it meets while it copies, and the keeper keeps writing them.
    if table.option("connector") == "postgres-cdc" and not any(key.startswith(_MESSAGES) for key in table.options):
        return {f"{_MESSAGES}.exclude.list": ".*"}
    if _is_on_own_kafka(table, values):
        return {option: value for key, value in login.items() if (option := f"properties.{key}") not in table.options}
    return {}


def _registry_options(table: Definition, values: Mapping[str, str], login: Login) -> dict[str, str]:
    formats = [
        found[1]
        for key in table.options
        if (found := _REGISTRY_URL.fullmatch(key)) and fill(table.option(key), values) == values["registry"]
    ]
    added = {"credentials-source": "USER_INFO", "user-info": login.user_info} if login.user else {}
    options = {f"{format_}.basic-auth.{key}": value for format_ in formats for key, value in added.items()}
    return {key: value for key, value in options.items() if key not in table.options}


def _is_on_own_kafka(table: Definition, values: Mapping[str, str]) -> bool:
    servers = fill(table.option("properties.bootstrap.servers"), values)
    return table.option("connector") in _KAFKA_CONNECTORS and servers == values["kafka"]


def check(script: Script, file: str, known: Collection[str]) -> None:
    tokens = script.tokens
    for place, token in enumerate(tokens):
        if token.text == "$" and keyword_at(tokens, place + 1) == "{":
            raise Mistake(file, token.line, "${...} stands for text, and is not in quotes.", "Write it as '${...}'.")
    hidden = {
        id(value) for table in script.definitions for key, value in table.options.items() if _HIDDEN_OPTION.search(key)
    }
    for name, token in used(tokens):
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise Mistake(
                file,
                token.line,
                f"${{{name}}} is not a name that cdcctl knows.",
                f"Did you mean ${{{nearest}}}? A variable of your own is ${{env.NAME}} or ${{secret.NAME}}.",
            )
        if is_secret(name) and id(token) not in hidden:
            raise Mistake(
                file,
                token.line,
                f"${{{name}}} is a secret, and here Flink would show it on its pages.",
                "Use it in CREATE TABLE, as the value of an option such as 'password'.",
            )


def check_sources(script: Script, file: str, values: Mapping[str, str], followed: Sequence[tuple[str, str]]) -> None:
    """postgres-cdc must not publish every table, nor read through a publication that lacks its own."""
    for table in (table for table in script.definitions if table.option("connector") == "postgres-cdc"):
        mode, publication = (table.option(f"debezium.publication.{key}") for key in ("autocreate.mode", "name"))
        if not mode and publication != "${publication}":
            raise Mistake(
                file,
                table.line,
                f"{table.name} may publish every table, after which Postgres refuses to update those without a key.",
                "Add 'debezium.publication.name' = '${publication}'; "
                "or choose a 'debezium.publication.autocreate.mode'.",
            )
        wanted = _source_pattern(table, values)
        if publication == "${publication}" and not any(_selects(wanted, ".".join(name)) for name in followed):
            raise Mistake(
                file,
                table.line,
                f"the pipeline does not follow {wanted}, so its publication would give no changes.",
                "Check the name, or follow the table with `cdcctl table add`.",
            )


def reads_from_source(script: Script, values: Mapping[str, str], schema: str, name: str) -> list[Definition]:
    """The script's tables that read this one past the pipeline."""
    return [
        table
        for table in script.definitions
        if table.option("connector") == "postgres-cdc"
        and fill(table.option("database-name"), values) == values["source.database"]
        and _selects(_source_pattern(table, values), f"{schema}.{name}")
    ]


def check_hidden(script: Script, file: str, values: Mapping[str, str], hidden: Iterable[tuple[str, ...]]) -> None:
    """postgres-cdc would give a hidden column's values as they are."""
    named = {token.value.lower() for statement in script.setup for token in statement if token.kind != "string"}
    for schema, name, column in (found for found in hidden if found[2].lower() in named):
        for table in reads_from_source(script, values, schema, name):
            raise Mistake(
                file,
                table.line,
                f"{table.name} would read {exactly(schema, name, column)}, which is hidden, past the pipeline.",
                f"Leave that column out, or read the captured table {exactly(schema, name)}.",
            )


def _source_pattern(table: Definition, values: Mapping[str, str]) -> str:
    return ".".join(fill(table.option(key), values) for key in ("schema-name", "table-name"))


def _selects(pattern: str, name: str) -> bool:
    try:
        return bool(re.fullmatch(pattern, name, re.IGNORECASE))
    except re.error:
        return pattern == name


def reads_topic(script: Script, values: Mapping[str, str], topic: str) -> bool:
    return any(
        topic in fill(table.option("topic"), values).split(";")
        or _selects(fill(table.option("topic-pattern"), values), topic)
        for table in script.definitions
        if _is_on_own_kafka(table, values)
    )


def kafka_sinks(script: Script, values: Mapping[str, str]) -> dict[str, Definition]:
    """By topic: the tables that the script writes to the pipeline's own Kafka."""
    return {
        fill(table.option("topic"), values): table
        for table in script.sinks
        if table.option("topic") and _is_on_own_kafka(table, values)
    }
