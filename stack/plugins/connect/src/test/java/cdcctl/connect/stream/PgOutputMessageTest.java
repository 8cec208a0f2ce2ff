package cdcctl.connect.stream;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import cdcctl.connect.model.Change;
import cdcctl.connect.source.ServerEncoding;
import cdcctl.connect.stream.PgOutputMessage.Kind;
import cdcctl.connect.stream.Relation.Attribute;
import java.nio.ByteBuffer;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;

class PgOutputMessageTest {
    // Past the sign bit: an OID is unsigned.
    private static final long OID = 3_000_000_000L;
    private static final int LIMIT = 200;
    private static final Change.Origin ORIGIN = new Change.Origin(7L, 1000, 0, 1);

    /** Writes a message by Postgres's "Logical Replication Message Formats". */
    private static final class Wire {
        // The driver hands over a slice of its buffer, after the header of XLogData.
        private final ByteBuffer bytes = ByteBuffer.allocate(1024).position(25).slice();

        Wire(char letter) {
            int8(letter);
        }

        Wire int8(int value) {
            bytes.put((byte) value);
            return this;
        }

        Wire int16(int value) {
            bytes.putShort((short) value);
            return this;
        }

        Wire int32(long value) {
            bytes.putInt((int) value);
            return this;
        }

        Wire name(String text) {
            bytes.put(text.getBytes(UTF_8));
            return int8(0);
        }

        Wire counted(byte[] value) {
            bytes.putInt(value.length).put(value);
            return this;
        }

        Wire tuple(char kind, int columns) {
            return int8(kind).int16(columns);
        }

        Wire text(String value) {
            return int8('t').counted(value.getBytes(UTF_8));
        }

        Wire sqlNull() {
            return int8('n');
        }

        Wire unchanged() {
            return int8('u');
        }

        PgOutputMessage parse() {
            return PgOutputMessage.of(bytes.flip(), ORIGIN.lsn(), LIMIT);
        }
    }

    private static Wire about(char letter) {
        return new Wire(letter).int32(OID);
    }

    private static Wire logical(boolean transactional, String prefix, String content) {
        return new Wire('M')
                .int8(transactional ? 1 : 0)
                .int32(0)
                .int32(99)
                .name(prefix)
                .counted(content.getBytes(UTF_8));
    }

    private static ServerEncoding utf8() throws SQLException {
        return new ServerEncoding((sql, arguments) -> "UTF8");
    }

    private static Change change(Wire wire, ServerEncoding encoding) throws SQLException {
        PgOutputMessage message = wire.parse();
        assertEquals(Kind.CHANGE, message.kind());
        assertEquals(OID, message.oid());
        return message.change(ORIGIN, encoding);
    }

    private static void assertChange(Wire wire, char op, String[] before, String[] after) throws SQLException {
        Change change = change(wire, utf8());
        assertEquals(op, change.op());
        assertArrayEquals(before, change.before());
        assertArrayEquals(after, change.after());
    }

    private static String[] row(String... values) {
        return values;
    }

    @Test
    void relation() throws SQLException {
        Wire wire = about('R').name("public").name("t").int8('d').int16(2);
        wire.int8(1).name("id").int32(23).int32(-1);
        wire.int8(0).name("größe").int32(OID + 1).int32(14);
        PgOutputMessage message = wire.parse();
        assertEquals(Kind.RELATION, message.kind());
        var attributes = List.of(new Attribute("id", 23, -1, true), new Attribute("größe", OID + 1, 14, false));
        assertEquals(new Relation(OID, 7, false, attributes), message.relation(7, utf8()));
    }

    @Test
    void relationWithFullIdentity() throws SQLException {
        assertTrue(about('R')
                .name("")
                .name("t")
                .int8('f')
                .int16(0)
                .parse()
                .relation(7, utf8())
                .fullIdentity());
    }

    @Test
    void insert() throws SQLException {
        Wire wire = about('I').tuple('N', 4).text("1").sqlNull().text("").text("日本\t\\N");
        assertChange(wire, 'c', null, row("1", null, "", "日本\t\\N"));
    }

    @Test
    void update() throws SQLException {
        assertChange(about('U').tuple('N', 2).text("1").text("b"), 'u', null, row("1", "b"));
    }

    @Test
    void updateOfTheKeyLeavesAnUnchangedValueUnknown() throws SQLException {
        Wire wire = about('U').tuple('K', 2).text("1").sqlNull();
        assertChange(wire.tuple('N', 2).text("2").unchanged(), 'u', row("1", null), row("2", Change.UNKNOWN));
    }

    @Test
    void updateWithoutAnOldRowLeavesAnUnchangedValueUnknown() throws SQLException {
        assertChange(about('U').tuple('N', 2).text("1").unchanged(), 'u', null, row("1", Change.UNKNOWN));
    }

    @Test
    void updateTakesAnUnchangedValueFromTheOldRow() throws SQLException {
        Wire wire = about('U').tuple('O', 2).text("1").text("large");
        assertChange(wire.tuple('N', 2).text("2").unchanged(), 'u', row("1", "large"), row("2", "large"));
    }

    @Test
    void delete() throws SQLException {
        assertChange(about('D').tuple('K', 2).text("1").sqlNull(), 'd', row("1", null), null);
        assertChange(about('D').tuple('O', 2).text("1").text("a"), 'd', row("1", "a"), null);
    }

    @Test
    void truncate() {
        PgOutputMessage message =
                new Wire('T').int32(2).int8(3).int32(OID).int32(16384).parse();
        assertEquals(Kind.TRUNCATE, message.kind());
        assertEquals(Set.of(OID, 16384L), message.truncated());
    }

    @Test
    void anOversizeChangeKeepsOnlyItsRelation() {
        PgOutputMessage message =
                about('I').tuple('N', 1).text("x".repeat(LIMIT)).parse();
        assertEquals(Kind.OVERSIZE, message.kind());
        assertEquals(Integer.BYTES, message.body().capacity());
        assertEquals(OID, message.oid());
    }

    @Test
    void aBinaryValueIsRefused() {
        Wire wire = about('I').tuple('N', 1).int8('b').counted(new byte[4]);
        assertThrows(IllegalStateException.class, () -> change(wire, utf8()));
    }

    @Test
    void bytesThatAreNotUtf8SpoilOnlyTheirValue() throws SQLException {
        Wire wire = about('I')
                .tuple('N', 2)
                .int8('t')
                .counted("é".getBytes(ISO_8859_1))
                .text("ok");
        assertChange(wire, 'c', null, row(Change.UNCONVERTIBLE, "ok"));
    }

    @Test
    void theSourceIsAskedOnceForEachCharacterOfAnotherEncoding() throws SQLException {
        List<String> asked = new ArrayList<>();
        ServerEncoding latin1 = new ServerEncoding((sql, arguments) -> {
            if (arguments.length == 0) {
                return "LATIN1";
            }
            asked.add(arguments[0]);
            return "é";
        });
        Change change = change(about('I').tuple('N', 1).int8('t').counted("été".getBytes(ISO_8859_1)), latin1);
        assertArrayEquals(row("été"), change.after());
        assertFalse(change.lacksValues());
        assertEquals(List.of("e9"), asked);
    }

    @Test
    void command() {
        PgOutputMessage message = logical(true, "cdcctl", "{\"é\": 1}").parse();
        assertEquals(Kind.COMMAND, message.kind());
        assertEquals("{\"é\": 1}", message.command());
    }

    @Test
    void whatIsOfNoUseIsDropped() {
        assertNull(logical(true, "cdcctl2", "{}").parse(), "another program's");
        assertNull(logical(false, "cdcctl", "{}").parse(), "outside a transaction");
        assertNull(logical(true, "cdcctl", "x".repeat(LIMIT)).parse(), "too large");
        assertNull(about('Y').name("public").name("mood").parse(), "a type");
        assertNull(new Wire('O').int32(0).int32(99).name("origin").parse(), "an origin");
    }
}
