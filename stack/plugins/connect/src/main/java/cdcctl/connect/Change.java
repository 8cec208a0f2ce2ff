package cdcctl.connect;

import java.io.Serializable;

/**
 * One event, with each value as Postgres's text. `op` is Debezium's letter for it. A row that is to be
 * read again from the source is an `r` with its key in `before`.
 */
record Change(char op, String[] before, String[] after, Origin origin) implements Serializable {
    // These stand in for values. No Postgres text holds a NUL.
    /** Not in the stream, such as a large value that an update left alone: it is looked up by the row's key. */
    static final String UNKNOWN = "cdcctl\0unknown";
    /** A generated value that is to be worked out from the row's others. */
    static final String GENERATED = "cdcctl\0generated";

    static final String UNCONVERTIBLE = "cdcctl\0unconvertible";

    /** A change's transaction, and the LSN of its commit. A copied row has the LSN that the stream had reached. */
    record Origin(Long xid, long lsn, long millis) implements Serializable {
        static Origin now(long lsn) {
            return new Origin(null, lsn, System.currentTimeMillis());
        }
    }

    boolean lacksValues() {
        return holds(after, UNKNOWN);
    }

    static boolean holds(String[] row, String standIn) {
        if (row != null) {
            for (String value : row) {
                if (standIn.equals(value)) {
                    return true;
                }
            }
        }
        return false;
    }

    long size() {
        return size(before) + size(after);
    }

    static long size(String[] row) {
        long size = 0;
        if (row != null) {
            for (String value : row) {
                size += value == null ? 1 : value.length() + 1;
            }
        }
        return size;
    }
}
