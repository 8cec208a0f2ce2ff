package cdcctl.connect.stream;

import static java.nio.charset.StandardCharsets.UTF_8;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.Command;
import cdcctl.connect.source.ServerEncoding;
import java.nio.ByteBuffer;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * One of pgoutput's messages, in version 1 of its protocol, with the LSN of its transaction's commit.
 * It stays bytes until it is read, once.
 */
public record PgOutputMessage(Kind kind, byte letter, long lsn, ByteBuffer body) {
    private static final int OVERHEAD_BYTES = 96;
    private static final long POSTGRES_EPOCH_MICROS = 946_684_800_000_000L;

    public enum Kind {
        BEGIN,
        RELATION,
        CHANGE,
        /** A change past the limit, of which only the relation is kept. */
        OVERSIZE,
        TRUNCATE,
        COMMAND,
        COMMIT,
        /** The commit of a transaction that has nothing of use. */
        EMPTY
    }

    /** Null for what is of no use: types, origins, and other programs' logical messages. */
    static PgOutputMessage of(ByteBuffer received, long lsn, int maxBytes) {
        byte letter = received.get();
        boolean fits = received.remaining() < maxBytes;
        return switch (letter) {
            case 'B' -> new PgOutputMessage(Kind.BEGIN, letter, lsn, received);
            case 'R' -> new PgOutputMessage(Kind.RELATION, letter, lsn, received);
            case 'C' -> new PgOutputMessage(Kind.COMMIT, letter, lsn, received);
            case 'T' -> new PgOutputMessage(Kind.TRUNCATE, letter, lsn, received);
            case 'I', 'U', 'D' ->
                fits
                        ? new PgOutputMessage(Kind.CHANGE, letter, lsn, received)
                        : new PgOutputMessage(
                                Kind.OVERSIZE,
                                letter,
                                lsn,
                                ByteBuffer.allocate(4).putInt(0, received.getInt()));
            case 'M' ->
                fits && isCommand(received.duplicate())
                        ? new PgOutputMessage(Kind.COMMAND, letter, lsn, received)
                        : null;
            default -> null;
        };
    }

    private static boolean isCommand(ByteBuffer body) {
        boolean transactional = body.get() == 1;
        body.getLong();
        return transactional && UTF_8.decode(name(body)).toString().equals(Command.PREFIX);
    }

    /** About how much memory it takes. */
    int weight() {
        return body.remaining() + OVERHEAD_BYTES;
    }

    /** What a relation, a change or an oversize change starts with. */
    public long oid() {
        return Integer.toUnsignedLong(body.getInt());
    }

    public Relation relation(long xid, ServerEncoding encoding) throws SQLException {
        long oid = oid();
        name(body);
        name(body);
        boolean fullIdentity = body.get() == 'f';
        List<Relation.Attribute> attributes = new ArrayList<>();
        for (int left = body.getShort(); left > 0; left--) {
            boolean identity = (body.get() & 1) != 0;
            attributes.add(new Relation.Attribute(text(name(body), encoding), oid(), body.getInt(), identity));
        }
        return new Relation(oid, xid, fullIdentity, attributes);
    }

    /** Follows `oid`. */
    public Change change(Change.Origin origin, ServerEncoding encoding) throws SQLException {
        String[] before = null;
        if (body.get() != 'N') {
            before = row(null, encoding);
            if (letter == 'D') {
                return new Change('d', before, null, origin);
            }
            body.get();
        }
        return new Change(letter == 'I' ? 'c' : 'u', before, row(before, encoding), origin);
    }

    private String[] row(String[] before, ServerEncoding encoding) throws SQLException {
        String[] values = new String[body.getShort()];
        for (int i = 0; i < values.length; i++) {
            values[i] = switch (body.get()) {
                case 't' -> text(take(body, body.getInt()), encoding);
                case 'n' -> null;
                case 'u' -> before == null || before[i] == null ? Change.UNKNOWN : before[i];
                default -> throw new IllegalStateException("pgoutput sent a value that is not text");
            };
        }
        return values;
    }

    /** Since 1970. It follows a commit's flags and two LSNs. */
    public long commitMicros() {
        return body.getLong(body.position() + 1 + 2 * Long.BYTES) + POSTGRES_EPOCH_MICROS;
    }

    /** Where its commit's record ends. */
    public long endLsn() {
        return body.getLong(body.position() + 1 + Long.BYTES);
    }

    /** Of the transaction that it begins. */
    public Change.Origin begun() {
        long micros = body.getLong(body.position() + Long.BYTES) + POSTGRES_EPOCH_MICROS;
        return new Change.Origin(
                Integer.toUnsignedLong(body.getInt(body.position() + 2 * Long.BYTES)), lsn, micros / 1000, 0);
    }

    public Set<Long> truncated() {
        int count = body.getInt();
        body.get();
        Set<Long> oids = new HashSet<>();
        for (int i = 0; i < count; i++) {
            oids.add(oid());
        }
        return oids;
    }

    public String command() {
        isCommand(body);
        return UTF_8.decode(take(body, body.getInt())).toString();
    }

    private static ByteBuffer name(ByteBuffer body) {
        int length = 0;
        while (body.get(body.position() + length) != 0) {
            length++;
        }
        ByteBuffer name = take(body, length);
        body.get();
        return name;
    }

    private static ByteBuffer take(ByteBuffer body, int length) {
        ByteBuffer taken = body.slice(body.position(), length);
        body.position(body.position() + length);
        return taken;
    }

    private static String text(ByteBuffer bytes, ServerEncoding encoding) throws SQLException {
        return encoding.decode(bytes.array(), bytes.arrayOffset(), bytes.remaining());
    }
}
