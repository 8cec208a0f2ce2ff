package cdcctl.connect.copy;

import static cdcctl.connect.model.Schemas.FIRST_PART;
import static cdcctl.connect.model.Schemas.SECOND_PART;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import cdcctl.connect.model.Progress.Cursor;
import cdcctl.connect.model.Schemas;
import cdcctl.connect.model.Snapshot;
import java.util.List;
import org.junit.jupiter.api.Test;

class SnapshotCutTest {
    private static final Cursor WHOLE = new Cursor(true, List.of(FIRST_PART, SECOND_PART), null);
    private static final Snapshot SNAPSHOT = Snapshot.parse("100:110:100,105");

    @Test
    void dropsEveryChangeUntilTheSnapshotIsTaken() {
        SnapshotCut cut = new SnapshotCut(Schemas.keyless(), WHOLE);
        assertFalse(cut.isFixed());
        assertTrue(cut.drops(FIRST_PART, 99));
        assertTrue(cut.drops(SECOND_PART, 110));
    }

    @Test
    void thenDropsOnlyWhatTheSnapshotSaw() {
        SnapshotCut cut = new SnapshotCut(Schemas.keyless(), WHOLE);
        cut.fixAt(SNAPSHOT);
        assertTrue(cut.isFixed());
        assertTrue(cut.drops(FIRST_PART, 104));
        assertFalse(cut.drops(FIRST_PART, 105), "still running");
        assertFalse(cut.drops(FIRST_PART, 110), "begun later");
    }

    @Test
    void aCopyOfOnePartitionLeavesTheOthersChanges() {
        SnapshotCut cut = new SnapshotCut(Schemas.keyless(), new Cursor(false, List.of(SECOND_PART), null));
        assertFalse(cut.drops(FIRST_PART, 104));
        cut.fixAt(SNAPSHOT);
        assertFalse(cut.drops(FIRST_PART, 104));
        assertTrue(cut.drops(SECOND_PART, 104));
    }

    @Test
    void aCopyByRangesDropsNothing() {
        assertFalse(new SnapshotCut(Schemas.keyed(), WHOLE).drops(FIRST_PART, 99));
    }

    @Test
    void aKeyWithoutAnOrderCountsAsNone() {
        assertTrue(new SnapshotCut(Schemas.withUnorderedKey(), WHOLE).drops(FIRST_PART, 99));
    }
}
