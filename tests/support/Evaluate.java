package cdcctl.flink.query;

import cdcctl.flink.postgres.Casts;
import cdcctl.flink.postgres.SqlError;
import cdcctl.flink.postgres.Timestamps;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** Works expressions out for rows, as a job does, without a cluster. Each outcome is an answer and a failure. */
public final class Evaluate {
    public static void main(String[] zone) throws Exception {
        ObjectMapper json = new ObjectMapper();
        List<List<String[]>> all = new ArrayList<>();
        for (JsonNode task : json.readTree(System.in)) {
            Expression expression = Expressions.of(task.get("expression"));
            List<String[]> outcomes = new ArrayList<>();
            for (String[] row : json.treeToValue(task.get("rows"), String[][].class)) {
                try {
                    outcomes.add(new String[] {
                        Casts.output(expression.value(row), expression.type(), Timestamps.zone(zone[0])), null});
                } catch (SqlError error) {
                    outcomes.add(new String[] {null, error.getMessage()});
                }
            }
            all.add(outcomes);
        }
        json.writeValue(System.out, all);
    }
}
