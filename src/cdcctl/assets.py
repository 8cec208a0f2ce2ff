"""The files under stack/, sql/, connectors/ and examples/."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel has them inside the package; a checkout has them at its top.
ROOT = _PACKAGE if (_PACKAGE / "stack").is_dir() else _PACKAGE.parents[1]


@cache
def text(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")
