package cdcctl.flink.query;

import java.util.Map;
import java.util.Objects;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;

/**
 * Gives one of the rows of each key, and keeps to it while it is there. That is the result's row; or, among the
 * failures, which all have one key, the one that is reported.
 */
final class Upserts extends BatchingStep {
    /** Null for the failures. */
    private final Messages messages;

    private final MapState<String, Long> rows;
    /** The row that is shown, and how many there are. */
    private final ValueState<Tuple2<String, Long>> shown;

    Upserts(QueryOperator operator, int number, Messages messages) {
        super(operator, number);
        this.messages = messages;
        rows = mapState("rows", Types.LONG);
        shown = valueState("shown", Types.TUPLE(Types.STRING, Types.LONG));
    }

    @Override
    void apply(String key, Map<Entry, Long> changes) throws Exception {
        Tuple2<String, Long> former = Objects.requireNonNullElse(shown.value(), Tuple2.of(null, 0L));
        long count = former.f1;
        boolean isStillThere = former.f0 != null;
        String added = null;
        for (Map.Entry<Entry, Long> change : changes.entrySet()) {
            String row = change.getKey().row();
            count += change.getValue();
            isStillThere &= add(rows, row, change.getValue()) > 0 || !row.equals(former.f0);
            added = change.getValue() > 0 ? row : added;
        }
        String now = isStillThere
                ? former.f0
                : added != null || count == 0 ? added : rows.keys().iterator().next();
        shown.update(now == null ? null : Tuple2.of(now, count));
        if (messages != null && (former.f1 > 1) != (count > 1)) {
            operator.fail("more than one row of the result has the key " + messages.key(key), count > 1 ? 1 : -1);
        }
        if (Objects.equals(former.f0, now)) {
            return;
        }
        if (messages == null) {
            operator.send(true, "failure", now);
        } else {
            operator.send(false, messages.key(key), messages.value(now));
        }
    }
}
