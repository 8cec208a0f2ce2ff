"""What `cdcctl.toml` says of the tables that one pattern matches."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Names = list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]]


class TableRules(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    columns: Names | None = Field(None, min_length=1, description="Only these columns. A new one stays out.")
    exclude: Names = Field([], description="Columns whose values go nowhere.")
    hash: Names = Field([], description="Columns that are replaced by a keyed hash.")
    where: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = Field(
        None, description="Only the rows for which this SQL condition is true."
    )
    history: bool = Field(False, description="Keep every version of its rows.")
