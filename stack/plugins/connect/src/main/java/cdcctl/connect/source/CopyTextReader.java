package cdcctl.connect.source;

import cdcctl.connect.model.TableFault;
import java.sql.SQLException;
import java.util.stream.IntStream;

/** Rows of a COPY, one in memory at a time, with the same text for each value that the stream has. */
public final class CopyTextReader {
    /** Gives one row's bytes with their newline, or null at the end. */
    interface Lines {
        byte[] next() throws SQLException;
    }

    private final Lines lines;
    private final int maxChangeBytes;
    private int columns;

    CopyTextReader(Lines lines, int maxChangeBytes) {
        this.lines = lines;
        this.maxChangeBytes = maxChangeBytes;
    }

    /** The next row's texts, or null at the end. */
    public String[] next() throws SQLException {
        CopiedRow row = nextRow();
        return row == null
                ? null
                : IntStream.range(0, row.size()).mapToObj(row::text).toArray(String[]::new);
    }

    /** Null at the end. */
    public CopiedRow nextRow() throws SQLException {
        byte[] line = lines.next();
        if (line == null) {
            return null;
        }
        // Hex and escapes double a value at most. Its text would take several times its size in memory.
        if (line.length > 2L * maxChangeBytes) {
            throw TableFault.tooLarge(maxChangeBytes);
        }
        CopiedRow row = new CopiedRow(line, columns);
        columns = row.size();
        return row;
    }
}
