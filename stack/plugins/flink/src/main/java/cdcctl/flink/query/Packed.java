package cdcctl.flink.query;

import java.util.ArrayList;
import java.util.List;

/** A row as one string, in which each value follows its length. Rows are equal exactly when their strings are. */
final class Packed {
    private Packed() {}

    static String of(String... values) {
        StringBuilder row = new StringBuilder();
        for (String value : values) {
            row.append(value == null ? "-" : value.length() + ":" + value);
        }
        return row.toString();
    }

    static String nulls(int count) {
        return of(new String[count]);
    }

    static String[] values(String row) {
        List<String> values = new ArrayList<>();
        for (int at = 0; at < row.length(); ) {
            if (row.charAt(at) == '-') {
                values.add(null);
                at++;
            } else {
                int start = row.indexOf(':', at) + 1;
                at = start + Integer.parseInt(row, at, start - 1, 10);
                values.add(row.substring(start, at));
            }
        }
        return values.toArray(String[]::new);
    }
}
