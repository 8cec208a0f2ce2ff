package cdcctl.flink.query;

import cdcctl.flink.postgres.SqlError;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Joins the rows that have the same key and meet the condition. Side 0 is the left. */
final class Join extends BatchingStep {
    private static final int COUNT = 0;
    private static final int MATCHES = 1;

    private final JsonNode step;
    private final Expression condition;
    private final List<MapState<String, long[]>> sides;

    Join(QueryOperator operator, int number, JsonNode step) {
        super(operator, number);
        this.step = step;
        condition = step.has("condition") ? Expressions.of(step.get("condition")) : null;
        var counts = PrimitiveArrayTypeInfo.LONG_PRIMITIVE_ARRAY_TYPE_INFO;
        sides = List.of(mapState("left", counts), mapState("right", counts));
    }

    @Override
    void apply(String key, Map<Entry, Long> changes) throws Exception {
        boolean canMatch = !Arrays.asList(Packed.values(key)).contains(null);
        for (Map.Entry<Entry, Long> change : changes.entrySet()) {
            int side = change.getKey().side();
            String row = change.getKey().row();
            long matches = canMatch ? match(side, row, change.getValue()) : 0;
            if (matches == 0) {
                emitUnmatched(side, row, change.getValue());
            }
        }
    }

    /** Returns how many rows of the other side it matches. */
    private long match(int side, String row, long more) throws Exception {
        long matches = 0;
        for (Map.Entry<String, long[]> other : sides.get(1 - side).entries()) {
            long[] counts = other.getValue();
            String joined = side == 0 ? row + other.getKey() : other.getKey() + row;
            if (holds(joined, more * counts[COUNT])) {
                emit(new Change(joined, more * counts[COUNT]));
                matches += counts[COUNT];
                if (isKept(1 - side)) {
                    if (counts[MATCHES] == 0 || counts[MATCHES] + more == 0) {
                        emitUnmatched(1 - side, other.getKey(), counts[MATCHES] == 0 ? -counts[COUNT] : counts[COUNT]);
                    }
                    other.setValue(new long[] {counts[COUNT], counts[MATCHES] + more});
                }
            }
        }
        long[] former = sides.get(side).get(row);
        long count = (former == null ? 0 : former[COUNT]) + more;
        if (count == 0) {
            sides.get(side).remove(row);
        } else {
            sides.get(side).put(row, new long[] {count, matches});
        }
        return matches;
    }

    private boolean holds(String joined, long count) throws Exception {
        try {
            return condition == null || condition.holds(Packed.values(joined));
        } catch (SqlError error) {
            operator.fail(Failures.describe(error, step.get("identity"), Packed.values(joined)), count);
            return false;
        }
    }

    /** Whether the side's rows appear without a match too. */
    private boolean isKept(int side) {
        return step.get("kept").get(side).asBoolean();
    }

    private void emitUnmatched(int side, String row, long count) throws Exception {
        if (isKept(side)) {
            String nulls = Packed.nulls(step.get("widths").get(1 - side).asInt());
            emit(new Change(side == 0 ? row + nulls : nulls + row, count));
        }
    }
}
