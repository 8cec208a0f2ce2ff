package cdcctl.connect.source;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.TableFault;
import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.List;
import org.junit.jupiter.api.Test;

class CopyTextReaderTest {
    private static final int LIMIT = 100;

    private static CopyTextReader reading(byte[]... lines) {
        return new CopyTextReader(new ArrayDeque<>(List.of(lines))::poll, LIMIT);
    }

    private static void assertRow(String line, String... values) throws SQLException {
        assertArrayEquals(values, reading(line.getBytes(UTF_8)).next());
    }

    @Test
    void givesEachRowAndThenNull() throws SQLException {
        CopyTextReader rows = reading("1\ta\n".getBytes(UTF_8), "2\tb\n".getBytes(UTF_8));
        assertArrayEquals(new String[] {"1", "a"}, rows.next());
        assertArrayEquals(new String[] {"2", "b"}, rows.next());
        assertNull(rows.next());
    }

    @Test
    void tellsNullFromEmptyAndFromItsOwnSpelling() throws SQLException {
        assertRow("\\N\t\t\\\\N\tN\t\\N\n", null, "", "\\N", "N", null);
        assertRow("\n", "");
    }

    @Test
    void undoesEveryEscape() throws SQLException {
        assertRow("\\b\\f\\n\\r\\t\\v\\\\\tnext\n", "\b\f\n\r\t\013\\", "next");
    }

    @Test
    void aBackslashAtTheEndOfAValueEscapesNoSeparator() throws SQLException {
        assertRow("a\\\\\t\\\\x00ff\n", "a\\", "\\x00ff");
    }

    @Test
    void keepsCharactersOfSeveralBytes() throws SQLException {
        assertRow("é\\t日本\t🐘\t\ufffd\n", "é\t日本", "🐘", "\ufffd");
    }

    @Test
    void readsEveryIntegerFromItsBytes() throws SQLException {
        for (long number : new long[] {0, -7, Long.MIN_VALUE, Long.MAX_VALUE}) {
            CopiedRow row =
                    reading(("a\\t\t" + number + "\t9\n").getBytes(UTF_8)).nextRow();
            assertEquals(number, row.integer(1));
        }
    }

    @Test
    void knowsWhichValuesNeedNoDecoding() throws SQLException {
        CopiedRow row = reading("a\\nb\té\\n\t\\N\n".getBytes(UTF_8)).nextRow();
        assertTrue(row.isAscii(0));
        assertFalse(row.isAscii(1));
        assertFalse(row.isAscii(2));
    }

    @Test
    void marksOnlyTheValueThatIsNotUtf8() throws SQLException {
        assertArrayEquals(
                new String[] {Change.UNCONVERTIBLE, "ok"},
                reading("café\tok\n".getBytes(ISO_8859_1)).next());
    }

    @Test
    void refusesALineOfMoreThanTwiceTheLimitWithoutQuotingIt() throws SQLException {
        String longest = "z".repeat(2 * LIMIT - 1);
        assertRow(longest + "\n", longest);
        TableFault fault = assertThrows(TableFault.class, reading((longest + "z\n").getBytes(UTF_8))::next);
        assertFalse(fault.getMessage().contains("zz"));
    }
}
