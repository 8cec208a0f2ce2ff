package cdcctl.flink.query;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/**
 * Holds the tables' rows back until all tables have reached a commit record, and then passes them on in one go. No
 * checkpoint comes in between, so each one commits the result of whole transactions.
 *
 * <p>What comes before the first commit record that names a table is the job's first build, and passes at once.
 */
final class Transactions {
    /** In place of a step's number. */
    static final int COMMIT_RECORD = -1;

    private static final ObjectMapper JSON = new ObjectMapper();
    private static final int SERIAL_BITS = 40;

    private final QueryOperator operator;
    // By their steps.
    private final Map<Integer, Table> tables = new HashMap<>();
    // For each commit record that is not yet reached: the positions that it names, by step.
    private final SpillingQueue goals;
    private JsonNode nextGoal;

    Transactions(QueryOperator operator, JsonNode plan) throws Exception {
        this.operator = operator;
        goals = new SpillingQueue(operator, "goals");
        for (int step = 0; step < plan.size(); step++) {
            if (plan.get(step).get("op").asText().equals("table")) {
                tables.put(step, new Table(step, plan.get(step)));
            }
        }
    }

    static long position(int generation, long serial) {
        return ((long) generation << SERIAL_BITS) + serial;
    }

    /** Takes a row and its count; or no row and the position that the table has reached; or a commit record. */
    void accept(int step, String text, long number) throws Exception {
        if (step == COMMIT_RECORD) {
            take(text);
        } else if (tables.containsKey(step)) {
            tables.get(step).accept(text, number);
        } else {
            operator.pass(step, new Change(text, number));
        }
        if (step == COMMIT_RECORD || text == null) {
            release();
        }
    }

    private void take(String record) throws Exception {
        JsonNode listed;
        try {
            listed = JSON.readTree(record).path("tables");
        } catch (IOException notOurs) {
            return;
        }
        ObjectNode goal = JSON.createObjectNode();
        for (Table table : tables.values()) {
            JsonNode standing = listed.path(table.topic);
            int generation = standing.path("generation").asInt();
            if (standing.has("serial") && generation >= table.firstGeneration) {
                long position = position(generation, standing.get("serial").asLong());
                table.firstGoal = table.firstGoal == Long.MAX_VALUE ? position : table.firstGoal;
                goal.put(table.name, position);
            }
        }
        if (!goal.isEmpty()) {
            goals.add(goal.toString(), 0);
        }
    }

    private void release() throws Exception {
        while (nextGoal != null || goals.peek() != null) {
            nextGoal = nextGoal != null ? nextGoal : JSON.readTree(goals.peek().f0);
            for (Table table : tables.values()) {
                if (table.received < table.in(nextGoal)) {
                    return;
                }
            }
            for (Table table : tables.values()) {
                table.passUpTo(table.in(nextGoal));
            }
            goals.remove();
            nextGoal = null;
        }
    }

    void save() throws Exception {
        goals.save();
        for (Table table : tables.values()) {
            table.save();
        }
    }

    private final class Table {
        final int step;
        final String name;
        final String topic;
        final int firstGeneration;
        final SpillingQueue held;
        final ValueState<Tuple3<Long, Long, Long>> saved;
        long received;
        long passed;
        long firstGoal;

        Table(int step, JsonNode written) throws Exception {
            this.step = step;
            name = Integer.toString(step);
            topic = written.get("topic").asText();
            firstGeneration = written.get("generation").asInt();
            held = new SpillingQueue(operator, name);
            saved = operator.getRuntimeContext()
                    .getState(new ValueStateDescriptor<>("positions", Types.TUPLE(Types.LONG, Types.LONG, Types.LONG)));
            operator.setCurrentKey(name);
            var stored = Objects.requireNonNullElse(saved.value(), Tuple3.of(0L, 0L, Long.MAX_VALUE));
            received = stored.f0;
            passed = stored.f1;
            firstGoal = stored.f2;
        }

        long in(JsonNode goal) {
            return goal.path(name).asLong();
        }

        void accept(String row, long number) throws Exception {
            if (passed < firstGoal) {
                pass(row, number);
            } else {
                held.add(row, number);
            }
            received = row == null ? number : received;
        }

        /** Where records are missing, it stops at the next copy's first position, which comes before its rows. */
        void passUpTo(long position) throws Exception {
            while (passed < position) {
                Tuple2<String, Long> next = held.remove();
                pass(next.f0, next.f1);
            }
        }

        private void pass(String row, long number) throws Exception {
            if (row == null) {
                passed = number;
            } else {
                operator.pass(step, new Change(row, number));
            }
        }

        void save() throws Exception {
            held.save();
            operator.setCurrentKey(name);
            saved.update(Tuple3.of(received, passed, firstGoal));
        }
    }
}
