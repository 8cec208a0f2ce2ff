package cdcctl.connect.source;

import static java.nio.charset.StandardCharsets.UTF_8;

import cdcctl.connect.model.Change;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;

/**
 * Turns the stream's bytes into text. The stream comes in the database's own encoding, since one byte that
 * the sender could not convert would end it for every table. Postgres is asked for each character once.
 */
public final class ServerEncoding {
    private static final int SINGLE_SHIFT_2 = 0x8e;
    private static final int SINGLE_SHIFT_3 = 0x8f;

    /** Gives the first column of the first row. */
    public interface Query {
        String value(String sql, String... arguments) throws SQLException;
    }

    private final Query source;
    private final String name;
    private final boolean utf8;
    private final Map<String, String> characters = new HashMap<>();

    public ServerEncoding(Query source) throws SQLException {
        this.source = source;
        this.name = source.value("SHOW server_encoding");
        this.utf8 = name.equals("UTF8") || name.equals("SQL_ASCII");
    }

    /** The text, or Change.UNCONVERTIBLE. */
    public String decode(byte[] bytes, int start, int length) throws SQLException {
        if (utf8) {
            return decodeUtf8(bytes, start, length);
        }
        StringBuilder text = new StringBuilder(length);
        for (int at = start, end = start + length; at < end; ) {
            if (bytes[at] >= 0) {
                text.append((char) bytes[at++]);
                continue;
            }
            int next = Math.min(end, at + width(bytes[at] & 0xff));
            String character = character(HexFormat.of().formatHex(bytes, at, next));
            if (character == null) {
                return Change.UNCONVERTIBLE;
            }
            text.append(character);
            at = next;
        }
        return text.toString();
    }

    static String decodeUtf8(byte[] bytes, int start, int length) {
        String text = new String(bytes, start, length, UTF_8);
        if (text.indexOf('\ufffd') < 0) {
            return text;
        }
        // Either the value has that character, or it stands for bytes that are not UTF-8.
        byte[] again = text.getBytes(UTF_8);
        return Arrays.equals(again, 0, again.length, bytes, start, start + length) ? text : Change.UNCONVERTIBLE;
    }

    /** Of the encodings that a database can have, only the EUC family and UTF-8 take several bytes. */
    private int width(int lead) {
        if (!name.startsWith("EUC_")) {
            return 1;
        }
        return lead == SINGLE_SHIFT_2 && name.equals("EUC_TW") ? 4 : lead == SINGLE_SHIFT_3 ? 3 : 2;
    }

    private String character(String hex) throws SQLException {
        if (!characters.containsKey(hex)) {
            try {
                characters.put(hex, source.value("SELECT convert_from(decode(?, 'hex'), ?::name)", hex, name));
            } catch (SQLException e) {
                if (SourceDatabase.isOutage(e) || !e.getSQLState().startsWith("22")) {
                    throw e;
                }
                characters.put(hex, null);
            }
        }
        return characters.get(hex);
    }
}
