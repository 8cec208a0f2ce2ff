package cdcctl.connect.copy;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.Progress;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.source.CopyTextReader;
import cdcctl.connect.source.SourceConnection;
import cdcctl.connect.source.SourceDatabase;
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
    private static final String COLUMN_COUNT =
            "SELECT count(*) FROM pg_attribute WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped";

    public interface Sink {
        /** `row` is null for one that fails the row filter. */
        void accept(String[] row, Change.Origin origin) throws SQLException;
    }

    /** Comes back through the log after the last row was read, once the stream is as new as the rows. */
    public final String token = UUID.randomUUID().toString();

    public final boolean whole;
    private final TableSchema schema;
    private final SourceDatabase source;
    private final SnapshotCut cut;
    private final List<Long> partsLeft;
    private List<String> after;
    private int sliceRows = FIRST_SLICE_ROWS;

    private SourceConnection connection;
    private long snapshotLsn;
    private CopyTextReader rows;

    public TableCopy(TableSchema schema, SourceDatabase source, Progress.Cursor cursor) {
        this.schema = schema;
        this.source = source;
        this.whole = cursor.whole();
        this.cut = new SnapshotCut(schema, cursor);
        this.partsLeft = new ArrayList<>(cursor.parts());
        this.after = cursor.after();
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

    /** `lsn` is where the stream is. Each row comes with an origin that is no later than any change after it. */
    public void readSlice(int mostRows, long lsn, Sink sink) throws SQLException {
        if (read()) {
            return;
        }
        if (schema.copiedByRanges()) {
            readKeyRange(Math.min(sliceRows, mostRows), Change.Origin.now(lsn), sink);
        } else {
            readSnapshot(mostRows, lsn, sink);
        }
    }

    private void readKeyRange(int limit, Change.Origin origin, Sink sink) throws SQLException {
        SourceConnection shared = source.shared();
        TableSchema.Part part = schema.part(partsLeft.get(0));
        int[] key = schema.keyIndexes();
        begin(shared, List.of(part));
        CopyTextReader range =
                shared.copy(select(part) + where(shared) + " ORDER BY " + schema.keyList() + " LIMIT " + limit);
        int count = 0;
        long bytes = 0;
        for (String[] row = range.next(); row != null; row = range.next()) {
            sink.accept(ifItPasses(row), origin);
            String[] last = row;
            after = Arrays.stream(key).mapToObj(i -> last[i]).toList();
            bytes += Change.size(row);
            count++;
            if (bytes > 2 * SLICE_BYTES) {
                shared.close();
                sliceRows = Math.max(1, count / 2);
                return;
            }
        }
        shared.end();
        sliceRows = (int) Math.max(1, Math.min(4L * limit, limit * SLICE_BYTES / (bytes + 1)));
        if (count < limit) {
            partsLeft.remove(0);
            after = null;
        }
    }

    /** The changes that filled a newer column may have been left to this copy, which does not read it. */
    private Snapshot begin(SourceConnection reader, List<TableSchema.Part> parts) throws SQLException {
        Snapshot begun = source.begin(reader, schema, parts);
        if (Integer.parseInt(reader.value(COLUMN_COUNT, Long.toString(schema.oid())))
                != schema.columns().size()) {
            throw new SQLException("a column of " + schema.name() + " was added or dropped", SourceDatabase.REPLACED);
        }
        return begun;
    }

    private String where(SourceConnection shared) throws SQLException {
        if (after == null) {
            return "";
        }
        List<String> literals = new ArrayList<>();
        int[] key = schema.keyIndexes();
        for (int i = 0; i < key.length; i++) {
            // This gives the text the column's base type. A cast would run the checks of a domain, which are code.
            literals.add("COALESCE(" + shared.literal(after.get(i)) + ", "
                    + schema.columns().get(key[i]).quoted() + ")");
        }
        return " WHERE (" + schema.keyList() + ") > (" + String.join(", ", literals) + ")";
    }

    private void readSnapshot(int limit, long lsn, Sink sink) throws SQLException {
        if (!cut.isFixed()) {
            close();
            connection = source.open();
            cut.fixAt(begin(connection, partsLeft.stream().map(schema::part).toList()));
            snapshotLsn = lsn;
        }
        Change.Origin origin = Change.Origin.now(snapshotLsn);
        if (rows == null) {
            rows = connection.copy(select(schema.part(partsLeft.get(0))));
        }
        long bytes = 0;
        for (int count = 0; count < limit && bytes < SLICE_BYTES; count++) {
            String[] row = rows.next();
            if (row == null) {
                rows = null;
                partsLeft.remove(0);
                if (read()) {
                    close();
                }
                return;
            }
            bytes += Change.size(row);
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

    private String[] ifItPasses(String[] row) {
        if (schema.rowFilter() == null) {
            return row;
        }
        return "t".equals(row[row.length - 1]) ? Arrays.copyOf(row, row.length - 1) : null;
    }

    @Override
    public void close() {
        if (connection != null) {
            connection.close();
            connection = null;
        }
    }
}
