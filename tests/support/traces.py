"""Where a value can still be found in a pipeline."""

from concurrent.futures import ThreadPoolExecutor

import duckdb

from cdcctl.tables.patterns import quote


def _in_topics(cdcctl, needle):
    kafka = cdcctl.pipeline.runtime.kafka
    topics = sorted(name for name in kafka.topic_names() if not name.startswith("__"))

    def holds_it(topic):
        return any(needle in repr((each.key(), each.value(), each.headers())) for each in kafka.read(topic))

    with ThreadPoolExecutor(len(topics)) as pool:
        return [f"topic {topic}" for topic, found in zip(topics, pool.map(holds_it, topics), strict=True) if found]


def _in_files(cdcctl, needle):
    """Less the demo's database, which is the source."""
    for path in sorted(cdcctl.home.rglob("*")):
        try:
            if path.is_file() and "postgres" not in path.parts[-4:] and needle.encode() in path.read_bytes():
                yield f"file {path.relative_to(cdcctl.home)}"
        except FileNotFoundError:
            continue


def _in_export(cdcctl, needle):
    cdcctl.run("export", "searched.duckdb", "--yes")
    with duckdb.connect(cdcctl.folder / "searched.duckdb", read_only=True) as export:
        for name in export.execute("SELECT schema_name, table_name FROM duckdb_tables()").fetchall():
            if needle in str(export.execute(f"FROM {quote(*name)}").fetchall()):
                yield f"export {'.'.join(name)}"


def traces(cdcctl, needle):
    """In the topics, the folder's bytes, logs included, and an export. Compression hides one that repeats itself."""
    return [place for search in (_in_topics, _in_files, _in_export) for place in search(cdcctl, needle)]
