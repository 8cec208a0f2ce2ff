"""The formats of `to_char` that a job can use."""

import re

from cdcctl.jobs.dialect.postgres.refusal import unsupported

_NUMBERS = "YYYY|IYYY|YY|Q|MM|IW|WW|DDD|DD|ID|HH24|HH12|HH|MI|SS|MS|US"
_NAMES = "MONTH|Month|month|MON|Mon|mon|DAY|Day|day|DY|Dy|dy|AM|PM|am|pm"
# What starts like one of ours, and is another of Postgres's patterns or suffixes.
_OTHERS = "(?i:YYY(?!Y)|SSSS|IDDD)"
_PART = re.compile(
    rf"(?P<pattern>(?:FM|fm)?(?!{_OTHERS})(?>{_NAMES}|{_NUMBERS}|{_NUMBERS.lower()}|D|d)(?!TH|th|SP))"
    r'|"(?P<quoted>[^"\\]*)"|(?P<sign>[^A-Za-z"\\])'
)
_NUMBER = re.compile(r"(FM)?[09]+(,[09]+)*(\.[09]+)?")


def timestamp_parts(layout: str) -> list[str]:
    """Patterns, and texts that each start with a quote."""
    parts, at = [], 0
    while at < len(layout):
        if not (part := _PART.match(layout, at)):
            raise unsupported(
                f"the pattern at '{layout[at : at + 6]}' in to_char",
                "Put plain text in double quotes; docs/streaming-sql.md lists the patterns.",
            )
        parts.append(re.sub("^fm", "FM", part[0]) if part["pattern"] else f'"{part["quoted"] or part["sign"] or ""}')
        at = part.end()
    return parts


def require_number_format(layout: str) -> None:
    if not _NUMBER.fullmatch(layout):
        raise unsupported(
            f"the format '{layout}' in to_char", "Use FM, 9, 0, commas and a point, and add text with ||."
        )
