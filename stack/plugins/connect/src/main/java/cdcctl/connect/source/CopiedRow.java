package cdcctl.connect.source;

import java.util.Arrays;

/** A row of a COPY. Most values are ASCII, and can go from its bytes to Avro without becoming strings. */
public final class CopiedRow {
    private static final int ASCII = 0;
    private static final int OTHER = 1;
    private static final int NULL = 2;

    private final byte[] bytes;
    // For each value: its start, its end and its kind.
    private int[] values;
    private int size;

    /** Undoes the line's escapes in place. */
    CopiedRow(byte[] line, int expectedSize) {
        bytes = line;
        values = new int[3 * Math.max(1, expectedSize)];
        for (int at = 0; at < line.length; ) {
            at = readValue(at) + 1;
        }
    }

    /** Returns the place of the separator after it. */
    private int readValue(int start) {
        int at = start;
        // Separators, and the bytes of characters beyond ASCII, are all less than a space.
        while (bytes[at] >= ' ' && bytes[at] != '\\') {
            at++;
        }
        int end = at;
        int kind = ASCII;
        for (byte b = bytes[at]; b != '\t' && b != '\n'; b = bytes[++at]) {
            if (b == '\\') {
                kind = bytes[++at] == 'N' ? NULL : kind;
                b = unescape(bytes[at]);
            }
            kind = b < 0 ? OTHER : kind;
            bytes[end++] = b;
        }
        if (3 * size == values.length) {
            values = Arrays.copyOf(values, 2 * values.length);
        }
        values[3 * size] = start;
        values[3 * size + 1] = end;
        values[3 * size++ + 2] = kind;
        return at;
    }

    private static byte unescape(byte letter) {
        return switch (letter) {
            case 'b' -> '\b';
            case 'f' -> '\f';
            case 'n' -> '\n';
            case 'r' -> '\r';
            case 't' -> '\t';
            case 'v' -> 11;
            default -> letter;
        };
    }

    public int size() {
        return size;
    }

    /** Holds every value, from its `start` to its `end`. */
    public byte[] bytes() {
        return bytes;
    }

    public int start(int column) {
        return values[3 * column];
    }

    public int end(int column) {
        return values[3 * column + 1];
    }

    public boolean isNull(int column) {
        return values[3 * column + 2] == NULL;
    }

    public boolean isAscii(int column) {
        return values[3 * column + 2] == ASCII;
    }

    /** As the stream has it. */
    public String text(int column) {
        return isNull(column) ? null : ServerEncoding.decodeUtf8(bytes, start(column), end(column) - start(column));
    }

    /** Of a value that Postgres wrote for an integer. */
    public long integer(int column) {
        boolean isNegative = bytes[start(column)] == '-';
        long negated = 0;
        for (int at = start(column) + (isNegative ? 1 : 0), end = end(column); at < end; at++) {
            negated = 10 * negated - (bytes[at] - '0');
        }
        return isNegative ? negated : -negated;
    }
}
