package cdcctl.connect.copy;

import cdcctl.connect.model.Signer;
import java.sql.SQLException;
import java.util.Collection;
import java.util.function.BooleanSupplier;

/** Gives copies a short turn in each poll, one table after another, within the rate limit. */
public final class CopyScheduler {
    private static final long TURN_NANOS = 250_000_000;
    private static final int MOST_SLICE_ROWS = 50_000;
    // While the source is written to, its changes wait behind a turn, here and again in each reader.
    private static final int SHARED_TURN_ROWS = 10_000;
    private static final long SHARING_NANOS = 1_000_000_000;

    /** A table that may have a copy under way. */
    public interface Table {
        boolean readyForSlice();

        /** Reads the next slice of the copy, and returns how many rows it had. */
        long readSlice(int mostRows, long lsn, Signer signer) throws SQLException;

        /** Has the source begin on the slice of the next turn. */
        void readAhead(int mostRows, long lsn) throws SQLException;
    }

    private final int rowsPerSecond;
    private final BooleanSupplier pollIsFull;
    private final Signer signer;
    private long nextTurn = System.nanoTime();
    private long sharedUntil = System.nanoTime();
    private Table current;

    public CopyScheduler(int rowsPerSecond, BooleanSupplier pollIsFull, Signer signer) {
        this.rowsPerSecond = rowsPerSecond;
        this.pollIsFull = pollIsFull;
        this.signer = signer;
    }

    public void run(Collection<? extends Table> tables, long lsn, boolean hasChanges) throws SQLException {
        sharedUntil = hasChanges ? System.nanoTime() + SHARING_NANOS : sharedUntil;
        long turnRows = sharedUntil - System.nanoTime() > 0 ? SHARED_TURN_ROWS : MOST_SLICE_ROWS;
        long rowsLeft = turnRows;
        long deadline = System.nanoTime() + TURN_NANOS;
        int mostRows = rowsPerSecond == 0 ? MOST_SLICE_ROWS : Math.max(1, Math.min(MOST_SLICE_ROWS, rowsPerSecond / 4));
        do {
            long started = System.nanoTime();
            // Staying with one table keeps a keyless table's snapshot short, and the only one.
            if (current == null || !current.readyForSlice()) {
                current =
                        tables.stream().filter(Table::readyForSlice).findFirst().orElse(null);
            }
            if (current == null || started - nextTurn < 0) {
                return;
            }
            long rows = current.readSlice((int) Math.min(mostRows, rowsLeft), lsn, signer);
            rowsLeft -= rows;
            nextTurn = started + (rowsPerSecond == 0 ? 0 : rows * 1_000_000_000L / rowsPerSecond);
        } while (rowsLeft > 0 && System.nanoTime() - deadline < 0 && !pollIsFull.getAsBoolean());
        if (rowsPerSecond == 0 && current.readyForSlice()) {
            current.readAhead((int) turnRows, lsn);
        }
    }
}
