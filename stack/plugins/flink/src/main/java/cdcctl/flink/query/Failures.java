package cdcctl.flink.query;

import cdcctl.flink.postgres.SqlError;
import cdcctl.flink.postgres.Texts;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Words a failure, with the row's key. */
final class Failures {
    private static final int MOST_CHARACTERS = 200;

    private Failures() {}

    /** The identity lists labels, each with the number of a column. */
    static String describe(SqlError error, JsonNode identity, String[] row) {
        List<String> pairs = Expressions.items(identity)
                .map(pair -> pair(pair.get(0).asText(), row[pair.get(1).asInt()]))
                .toList();
        return error.getMessage()
                + (pairs.isEmpty() ? "" : pairs.stream().collect(Collectors.joining(", ", ", for the row with ", "")));
    }

    private static String pair(String label, String value) {
        return label + " = " + (value == null ? "NULL" : Texts.left(value, MOST_CHARACTERS));
    }
}
