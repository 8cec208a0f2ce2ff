package cdcctl.connect;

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
final class Copy implements AutoCloseable {
    private static final long SLICE_BYTES = 16L << 20;
    private static final int FIRST_SLICE_ROWS = 1024;
    private static final String COLUMN_COUNT =
            "SELECT count(*) FROM pg_attribute WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped";

    interface Sink {
        void accept(String[] row, Change.Origin origin) throws SQLException;
    }

    /** Comes back through the log after the last row was read, once the stream is as new as the rows. */
    final String token = UUID.randomUUID().toString();

    final boolean whole;
    private final Shape shape;
    private final Source source;
    private final List<Long> covered;
    private final List<Long> partsLeft;
    private List<String> after;
    private int sliceRows = FIRST_SLICE_ROWS;

    private Session session;
    private Snapshot snapshot;
    private long snapshotLsn;
    private CopyRows rows;

    Copy(Shape shape, Source source, Progress.Cursor cursor) {
        this.shape = shape;
        this.source = source;
        this.whole = cursor.whole();
        this.covered = cursor.parts();
        this.partsLeft = new ArrayList<>(cursor.parts());
        this.after = cursor.after();
    }

    Progress.Cursor cursor() {
        // Offsets are a topic too, and must not hold a hashed column's values.
        boolean secret = Arrays.stream(shape.keyIndexes())
                .anyMatch(i -> shape.columns().get(i).hashed());
        return new Progress.Cursor(whole, List.copyOf(partsLeft), secret ? null : after);
    }

    boolean read() {
        return partsLeft.isEmpty();
    }

    /** Whether rows are in the topic that only this snapshot can complete. */
    boolean holdsSnapshot() {
        return snapshot != null;
    }

    boolean gaveWay() {
        return session != null && session.gaveWay();
    }

    /** Whether the copy's one snapshot has, or will have, the effect of a change. */
    boolean cuts(long relation, long xid) {
        return !shape.copiedByRanges()
                && (whole || covered.contains(relation))
                && (snapshot == null || snapshot.sees(xid));
    }

    /** `lsn` is where the stream is. Each row comes with an origin that is no later than any change after it. */
    void readSlice(int mostRows, long lsn, Sink sink) throws SQLException {
        if (read()) {
            return;
        }
        if (shape.copiedByRanges()) {
            readKeyRange(Math.min(sliceRows, mostRows), Change.Origin.now(lsn), sink);
        } else {
            readSnapshot(mostRows, lsn, sink);
        }
    }

    private void readKeyRange(int limit, Change.Origin origin, Sink sink) throws SQLException {
        Session shared = source.shared();
        Shape.Part part = shape.part(partsLeft.get(0));
        int[] key = shape.keyIndexes();
        begin(shared, List.of(part));
        CopyRows range = shared.copy(select(part) + where(shared) + " ORDER BY " + shape.keyList() + " LIMIT " + limit);
        int count = 0;
        long bytes = 0;
        for (String[] row = range.next(); row != null; row = range.next()) {
            sink.accept(row, origin);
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
    private Snapshot begin(Session reader, List<Shape.Part> parts) throws SQLException {
        Snapshot begun = source.begin(reader, shape, parts);
        if (Integer.parseInt(reader.value(COLUMN_COUNT, Long.toString(shape.oid())))
                != shape.columns().size()) {
            throw new SQLException("a column of " + shape.name() + " was added or dropped", Source.REPLACED);
        }
        return begun;
    }

    private String where(Session shared) throws SQLException {
        if (after == null) {
            return "";
        }
        List<String> literals = new ArrayList<>();
        int[] key = shape.keyIndexes();
        for (int i = 0; i < key.length; i++) {
            // This gives the text the column's base type. A cast would run the checks of a domain, which are code.
            literals.add("COALESCE(" + shared.literal(after.get(i)) + ", "
                    + shape.columns().get(key[i]).quoted() + ")");
        }
        return " WHERE (" + shape.keyList() + ") > (" + String.join(", ", literals) + ")";
    }

    private void readSnapshot(int limit, long lsn, Sink sink) throws SQLException {
        if (snapshot == null) {
            close();
            session = source.open();
            snapshot = begin(session, partsLeft.stream().map(shape::part).toList());
            snapshotLsn = lsn;
        }
        Change.Origin origin = Change.Origin.now(snapshotLsn);
        if (rows == null) {
            rows = session.copy(select(shape.part(partsLeft.get(0))));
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
            sink.accept(row, origin);
        }
    }

    private String select(Shape.Part part) {
        String columns = shape.columns().stream()
                .map(column -> column.excluded() ? "NULL" : column.quoted())
                .collect(Collectors.joining(", "));
        return "SELECT " + columns + " FROM ONLY " + part.sqlName();
    }

    @Override
    public void close() {
        if (session != null) {
            session.close();
            session = null;
        }
    }
}
