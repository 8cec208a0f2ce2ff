package cdcctl.connect.source;

import cdcctl.connect.model.TableFault;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;

/** Rows of a COPY, one in memory at a time, with the same text for each value that the stream has. */
public final class CopyTextReader {
    /** Gives one row's bytes with their newline, or null at the end. */
    interface Lines {
        byte[] next() throws SQLException;
    }

    private final Lines lines;
    private final int maxChangeBytes;

    CopyTextReader(Lines lines, int maxChangeBytes) {
        this.lines = lines;
        this.maxChangeBytes = maxChangeBytes;
    }

    /** The next row, or null at the end. */
    public String[] next() throws SQLException {
        byte[] line = lines.next();
        if (line == null) {
            return null;
        }
        // Hex and escapes double a value at most. Its text would take several times its size in memory.
        if (line.length > 2L * maxChangeBytes) {
            throw TableFault.tooLarge(maxChangeBytes);
        }
        List<String> values = new ArrayList<>();
        int start = 0;
        int end = 0;
        boolean isNull = false;
        // Escapes are undone in place: `end` never passes `at`.
        for (int at = 0; at < line.length; at++) {
            byte b = line[at];
            if (b == '\t' || b == '\n') {
                values.add(isNull ? null : ServerEncoding.decodeUtf8(line, start, end - start));
                start = end;
                isNull = false;
            } else if (b == '\\') {
                isNull = line[++at] == 'N';
                line[end++] = unescape(line[at]);
            } else {
                line[end++] = b;
            }
        }
        return values.toArray(String[]::new);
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
}
