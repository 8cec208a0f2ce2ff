"""The kinds of value that settings take."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_core import PydanticCustomError
from pydantic_settings import NoDecode


def _split_at_commas(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in re.findall(r'(?:"[^"]*"|[^,])+', value) if item.strip()]


def partition_parts(text: str) -> tuple[str, str]:
    """Its transform, as Iceberg calls it, and its pattern."""
    call = re.fullmatch(r"(\w+)\s*\((.*)\)", text, re.DOTALL)
    return (call[1].lower(), call[2].strip()) if call else ("identity", text)


def _partitions(texts: list[str]) -> list[str]:
    if any(partition_parts(text)[0] not in ("identity", "year", "month", "day", "hour") for text in texts):
        raise PydanticCustomError("partition", "Write each as orders.region, or as day(orders.created_at)")
    return texts


def _hash_key(key: SecretStr) -> SecretStr:
    if not re.fullmatch("[!-~]{16,64}", key.get_secret_value()):
        raise PydanticCustomError("key", "It takes 16 to 64 characters, as from `openssl rand -hex 24`")
    return key


HashKey = Annotated[SecretStr, AfterValidator(_hash_key)]
Patterns = Annotated[list[str], NoDecode, BeforeValidator(_split_at_commas)]
Partitions = Annotated[Patterns, AfterValidator(_partitions)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Port = Annotated[int, Field(ge=1, le=65535)]
Image = Annotated[str, Field(pattern=r"^\w[\w./:@-]*$")]
SnowflakeName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,199}$"), AfterValidator(str.upper)]


def one_of(names: Collection[str]) -> AfterValidator:
    def checked(text: str) -> str:
        if text.lower() not in names:
            raise PydanticCustomError("choice", "It is one of {names}", {"names": ", ".join(names)})
        return text.lower()

    return AfterValidator(checked)


def some_of(names: Collection[str]) -> AfterValidator:
    def checked(texts: list[str]) -> list[str]:
        chosen = list(dict.fromkeys(part.strip().lower() for text in texts for part in text.split(",")))
        if not chosen or not set(chosen) <= set(names):
            raise PydanticCustomError("choice", "It is one or more of {names}", {"names": ", ".join(names)})
        return chosen

    return AfterValidator(checked)
