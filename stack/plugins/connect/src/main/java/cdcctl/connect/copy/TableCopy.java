package cdcctl.connect.copy;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.Progress;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.source.CopiedRow;
import cdcctl.connect.source.CopyTextReader;
import cdcctl.connect.source.SourceConnection;
import cdcctl.connect.source.SourceDatabase;
import cdcctl.connect.source.Standby;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import java.util.stream.Collectors;

/**
 * Reads a table, or some of its partitions, a slice at a time between the stream's events.
 *
 * <p>A keyed table is read by key ranges, each in a short transaction that sees all that was streamed
 * before it. Later changes are upserts, so they may safely repeat what a slice already had. A table
 * without a key, or whose key has no order, is read in one snapshot, and changes that the snapshot saw are cut
 * from the stream.
 */
public final class TableCopy implements AutoCloseable {
    private static final long SLICE_BYTES = 16L << 20;
    private static final int FIRST_SLICE_ROWS = 1024;
    private static final long QUIET_NANOS = 5_000_000_000L;
    private static final String OTHER_COLUMNS = "SELECT count(*) FROM pg_attribute "
            + "WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped AND attnum <> ALL (?::text::int2[])";

    public interface Sink {
        /** `row` is null for one that fails the row filter. */
        void accept(CopiedRow row, Change.Origin origin) throws SQLException;
    }

    public final boolean whole;
    private final SourceDatabase source;
    private String token = UUID.randomUUID().toString();
    private TableSchema schema;
    private SnapshotCut cut;
    private final List<Long> partsLeft;
    private List<String> after;
    private int sliceRows = FIRST_SLICE_ROWS;

    private SourceConnection connection;
    private long snapshotLsn;
    private CopyTextReader rows;
    // A range that the source is sending already, while Connect sends the last one on.
    private Range ahead;
    private long changedAt = System.nanoTime() - QUIET_NANOS;
    private boolean isLong;

    private record Range(SourceConnection reader, CopyTextReader rows, int limit, Change.Origin origin) {}

    public TableCopy(TableSchema schema, SourceDatabase source, Progress.Cursor cursor) {
        this.schema = schema;
        this.source = source;
        this.whole = cursor.whole();
        this.cut = new SnapshotCut(schema, cursor);
        this.partsLeft = new ArrayList<>(cursor.parts());
        this.after = cursor.after();
    }

    /** Comes back through the log after the last row was read, once the stream is as new as the rows. */
    public String token() {
        return token;
    }

    /** Readers change the rows so far as the source's were changed. Only a snapshot is bound to its schema. */
    public boolean canFollow(TableSchema next, List<Long> newParts) {
        return schema.sortsLike(next) && (!cut.isFixed() || newParts.isEmpty() && (read() || schema.readsLike(next)));
    }

    public void follow(TableSchema next, List<Long> newParts) {
        tableChanged();
        if (!read() && next.part(partsLeft.get(0)) == null) {
            after = null;
        }
        partsLeft.removeIf(part -> next.part(part) == null);
        partsLeft.addAll(newParts);
        schema = next;
        token = UUID.randomUUID().toString();
        if (!cut.isFixed()) {
            cut = new SnapshotCut(next, cursor());
        }
    }

    /** A standby cannot say which transactions a snapshot sees, so a copy in one snapshot reads the primary. */
    public boolean readsStandby() {
        return source.standby() != null && schema.copiedByRanges() && !read();
    }

    public Progress.Cursor cursor() {
        // Offsets are a topic too, and must not hold a hashed column's values.
        boolean secret = Arrays.stream(schema.keyIndexes())
                .anyMatch(i -> schema.columns().get(i).hashed());
        return new Progress.Cursor(whole, List.copyOf(partsLeft), secret ? null : after);
    }

    public boolean read() {
        return partsLeft.isEmpty();
    }

    /** Whether rows are in the topic that only this snapshot can complete. */
    public boolean holdsSnapshot() {
        return cut.isFixed();
    }

    public boolean gaveWay() {
        return connection != null && connection.gaveWay();
    }

    /** Whether the copy's one snapshot has, or will have, the effect of a change. */
    public boolean cuts(long relation, long xid) {
        return cut.drops(relation, xid);
    }

    /**
     * The stream is at `lsn`, and the table's changes are written up to `writtenLsn`. Each row's origin is no later
     * than any change after it.
     */
    public void readSlice(int mostRows, long lsn, long writtenLsn, Sink sink) throws SQLException {
        if (read()) {
            return;
        }
        if (ahead != null) {
            Range range = ahead;
            ahead = null;
            read(range, sink);
        } else if (schema.copiedByRanges()) {
            readKeyRange(
                    Math.min(sliceRows, mostRows),
                    source.standby() == null ? lsn : Math.min(lsn, writtenLsn),
                    writtenLsn,
                    sink);
        } else {
            readSnapshot(mostRows, lsn, sink);
        }
    }

    /** Begins the next range of a table that is not being written. Its rows wait in the socket until the next slice. */
    public void readAhead(int mostRows, long lsn) throws SQLException {
        if (ahead == null && isLong && source.standby() == null && System.nanoTime() - changedAt >= QUIET_NANOS) {
            connection = connection == null ? source.open() : connection;
            source.begin(connection, schema, List.of(schema.part(partsLeft.get(0))));
            ahead = begin(connection, Math.min(sliceRows, mostRows), lsn);
        }
    }

    /** A range that was begun before this change could undo it. */
    public void tableChanged() {
        changedAt = System.nanoTime();
        if (schema.copiedByRanges()) {
            close();
        }
    }

    private void readKeyRange(int limit, long lsn, long writtenLsn, Sink sink) throws SQLException {
        List<TableSchema.Part> part = List.of(schema.part(partsLeft.get(0)));
        Standby standby = source.standby();
        try {
            if (standby != null && standby.awaitReplay(writtenLsn)) {
                source.beginOnStandby(schema, part);
                read(begin(standby.connection(), limit, lsn), sink);
                return;
            }
        } catch (SQLException e) {
            throw standby.explain(e);
        }
        source.begin(source.shared(), schema, part);
        read(begin(source.shared(), limit, lsn), sink);
    }

    private Range begin(SourceConnection reader, int limit, long lsn) throws SQLException {
        requireAllColumns(reader);
        String query = select(schema.part(partsLeft.get(0))) + where(reader) + " ORDER BY " + schema.keyList();
        return new Range(reader, reader.copy(query + " LIMIT " + limit), limit, Change.Origin.now(lsn));
    }

    private void read(Range range, Sink sink) throws SQLException {
        int limit = range.limit();
        int count = 0;
        long bytes = 0;
        CopiedRow last = null;
        try {
            for (CopiedRow row = range.rows().nextRow();
                    row != null;
                    row = range.rows().nextRow()) {
                sink.accept(ifItPasses(row), range.origin());
                last = row;
                bytes += row.bytes().length;
                count++;
                if (bytes > 2 * SLICE_BYTES) {
                    range.reader().close();
                    sliceRows = Math.max(1, count / 2);
                    return;
                }
            }
        } finally {
            after = last == null ? after : keyOf(last);
        }
        range.reader().end();
        isLong = count == limit;
        sliceRows = (int) Math.max(1, Math.min(4L * limit, limit * SLICE_BYTES / (bytes + 1)));
        if (count < limit) {
            partsLeft.remove(0);
            after = null;
            close();
        }
    }

    private List<String> keyOf(CopiedRow row) {
        return Arrays.stream(schema.keyIndexes()).mapToObj(row::text).toList();
    }

    /** The changes that filled a newer column may have been left to this copy, which does not read it. */
    private void requireAllColumns(SourceConnection reader) throws SQLException {
        String numbers = schema.columns().stream()
                .map(column -> Integer.toString(column.number()))
                .collect(Collectors.joining(",", "{", "}"));
        if (!reader.value(OTHER_COLUMNS, Long.toString(schema.oid()), numbers).equals("0")) {
            throw new SQLException(schema.name() + " has a new column", SourceDatabase.REPLACED);
        }
    }

    private String where(SourceConnection reader) throws SQLException {
        if (after == null) {
            return "";
        }
        List<String> literals = new ArrayList<>();
        int[] key = schema.keyIndexes();
        for (int i = 0; i < key.length; i++) {
            // This gives the text the column's base type. A cast would run the checks of a domain, which are code.
            literals.add("COALESCE(" + reader.literal(after.get(i)) + ", "
                    + schema.columns().get(key[i]).quoted() + ")");
        }
        return " WHERE (" + schema.keyList() + ") > (" + String.join(", ", literals) + ")";
    }

    private void readSnapshot(int limit, long lsn, Sink sink) throws SQLException {
        if (!cut.isFixed()) {
            close();
            connection = source.open();
            Snapshot snapshot = source.begin(
                    connection, schema, partsLeft.stream().map(schema::part).toList());
            requireAllColumns(connection);
            cut.fixAt(snapshot);
            snapshotLsn = lsn;
        }
        Change.Origin origin = Change.Origin.now(snapshotLsn);
        if (rows == null) {
            rows = connection.copy(select(schema.part(partsLeft.get(0))));
        }
        long bytes = 0;
        for (int count = 0; count < limit && bytes < SLICE_BYTES; count++) {
            CopiedRow row = rows.nextRow();
            if (row == null) {
                rows = null;
                partsLeft.remove(0);
                if (read()) {
                    close();
                }
                return;
            }
            bytes += row.bytes().length;
            sink.accept(ifItPasses(row), origin);
        }
    }

    private String select(TableSchema.Part part) {
        String columns = schema.columns().stream()
                .map(column -> column.excluded() ? "NULL" : column.quoted())
                .collect(Collectors.joining(", "));
        // As a condition, it could make one slice scan the whole table.
        String verdict =
                schema.rowFilter() == null ? "" : ", " + schema.rowFilter().sql();
        return "SELECT " + columns + verdict + " FROM ONLY " + part.sqlName();
    }

    private CopiedRow ifItPasses(CopiedRow row) {
        return schema.rowFilter() == null || "t".equals(row.text(row.size() - 1)) ? row : null;
    }

    @Override
    public void close() {
        ahead = null;
        if (connection != null) {
            connection.close();
            connection = null;
        }
    }
}
