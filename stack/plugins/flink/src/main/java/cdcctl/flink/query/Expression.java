package cdcctl.flink.query;

import cdcctl.flink.postgres.Type;
import java.util.function.Function;

/**
 * Gives a value of its type for a row of texts, or throws SqlError. A {@code column}'s text is passed on unread, so a
 * job can carry values that it could not compute with; for any other expression that is -1.
 */
record Expression(Type type, Function<String[], Object> body, int column) {
    Object value(String[] row) {
        return body.apply(row);
    }

    String text(String[] row) {
        return column >= 0 ? row[column] : type.write(value(row));
    }

    boolean holds(String[] row) {
        return Boolean.TRUE.equals(value(row));
    }
}
