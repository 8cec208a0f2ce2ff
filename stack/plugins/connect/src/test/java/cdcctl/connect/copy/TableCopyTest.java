package cdcctl.connect.copy;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import cdcctl.connect.model.Progress.Cursor;
import cdcctl.connect.model.Schemas;
import java.util.List;
import org.junit.jupiter.api.Test;

class TableCopyTest {
    private static final Cursor HALFWAY = new Cursor(true, List.of(Schemas.SECOND_PART), List.of("42"));

    @Test
    void goesOnFromItsSavedKey() {
        assertEquals(HALFWAY, new TableCopy(Schemas.keyed(), null, HALFWAY).cursor());
    }

    @Test
    void neverSavesAHashedKey() {
        assertNull(
                new TableCopy(Schemas.withHashedKey(), null, HALFWAY).cursor().after());
    }
}
