package cdcctl.connect;

import java.sql.SQLException;
import java.util.Collection;

/** Gives copies a short turn in each poll, one table after another, within the rate limit. */
final class CopyPacer {
    private static final long TURN_NANOS = 250_000_000;
    private static final int MOST_SLICE_ROWS = 20_000;

    private final int rowsPerSecond;
    private final Outbox outbox;
    private final Signer signer;
    private long nextTurn = System.nanoTime();
    private TableStream current;

    CopyPacer(int rowsPerSecond, Outbox outbox, Signer signer) {
        this.rowsPerSecond = rowsPerSecond;
        this.outbox = outbox;
        this.signer = signer;
    }

    void run(Collection<TableStream> tables, long lsn) throws SQLException {
        long deadline = System.nanoTime() + TURN_NANOS;
        int mostRows = rowsPerSecond == 0 ? MOST_SLICE_ROWS : Math.max(1, Math.min(MOST_SLICE_ROWS, rowsPerSecond / 4));
        do {
            long started = System.nanoTime();
            // Staying with one table keeps a keyless table's snapshot short, and the only one.
            if (current == null || !current.readyForSlice()) {
                current = tables.stream()
                        .filter(TableStream::readyForSlice)
                        .findFirst()
                        .orElse(null);
            }
            if (current == null || started - nextTurn < 0) {
                return;
            }
            long rows = current.readSlice(mostRows, lsn, signer);
            nextTurn = started + (rowsPerSecond == 0 ? 0 : rows * 1_000_000_000L / rowsPerSecond);
        } while (System.nanoTime() - deadline < 0 && !outbox.full());
    }
}
