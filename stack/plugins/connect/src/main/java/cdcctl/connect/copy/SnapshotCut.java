package cdcctl.connect.copy;

import cdcctl.connect.model.Progress;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.TableSchema;
import java.util.List;

/** Decides which streamed changes a copy in one snapshot makes needless, so that each counts exactly once. */
final class SnapshotCut {
    private final boolean byRanges;
    private final boolean whole;
    private final List<Long> covered;
    private Snapshot snapshot;

    SnapshotCut(TableSchema schema, Progress.Cursor cursor) {
        this.byRanges = schema.copiedByRanges();
        this.whole = cursor.whole();
        this.covered = cursor.parts();
    }

    void fixAt(Snapshot taken) {
        snapshot = taken;
    }

    boolean isFixed() {
        return snapshot != null;
    }

    /** A snapshot that is yet to be taken will see all that was streamed before it. */
    boolean drops(long relation, long xid) {
        return !byRanges && (whole || covered.contains(relation)) && (snapshot == null || snapshot.sees(xid));
    }
}
