package cdcctl.connect.model;

import java.io.Serializable;
import java.util.List;

/**
 * One event, with each value as Postgres's text. `op` is Debezium's letter for it. A row that is to be
 * read again from the source is an `r` with its key in `before`. `unchanged` has the numbers of the columns
 * whose large values an update left alone, and the stream left out.
 */
public record Change(char op, String[] before, String[] after, Origin origin, List<Integer> unchanged)
        implements Serializable {
    // These stand in for values. No Postgres text holds a NUL.
    /** Not in the stream, such as a large value that an update left alone: it is looked up by the row's key. */
    public static final String UNKNOWN = "cdcctl\0unknown";
    /** A generated value that is to be worked out from the row's others. */
    public static final String GENERATED = "cdcctl\0generated";
    /** Bytes that have no equivalent in UTF-8. */
    public static final String UNCONVERTIBLE = "cdcctl\0unconvertible";

    /** How much of one table's changes, by `size`, is worked on at a time. */
    public static final long BATCH_BYTES = 8L << 20;

    /** A change's transaction, and the LSN of its commit. A copied row has the LSN that the stream had reached. */
    public record Origin(Long xid, long lsn, long millis, long event) implements Serializable {
        public static Origin now(long lsn) {
            return new Origin(null, lsn, System.currentTimeMillis(), 0);
        }

        public StreamPlace place() {
            return new StreamPlace(lsn, event);
        }
    }

    public Change(char op, String[] before, String[] after, Origin origin) {
        this(op, before, after, origin, List.of());
    }

    public boolean lacksValues() {
        return holds(after, UNKNOWN);
    }

    public static boolean holds(String[] row, String standIn) {
        if (row != null) {
            for (String value : row) {
                if (standIn.equals(value)) {
                    return true;
                }
            }
        }
        return false;
    }

    public long size() {
        return size(before) + size(after);
    }

    public static long size(String[] row) {
        long size = 0;
        if (row != null) {
            for (String value : row) {
                size += value == null ? 1 : value.length() + 1;
            }
        }
        return size;
    }
}
