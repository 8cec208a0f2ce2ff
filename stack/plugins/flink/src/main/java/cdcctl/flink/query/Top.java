package cdcctl.flink.query;

import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.PriorityQueue;
import java.util.Set;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Gives the first rows of each key, by their first value, which is a sort key. Their numbers are added if asked for. */
final class Top extends BatchingStep {
    // No sort key is the start of another, so what follows it only breaks ties.
    private static final Comparator<String> ORDER = Comparator.comparing(row -> row.substring(row.indexOf(':')));

    private final int limit;
    private final boolean numbered;
    private final MapState<String, Long> rows;
    private final ValueState<List<String>> shown;

    Top(QueryOperator operator, int number, JsonNode step) {
        super(operator, number);
        limit = step.get("limit").asInt();
        numbered = step.get("numbered").asBoolean();
        rows = mapState("rows", Types.LONG);
        shown = valueState("first rows", Types.LIST(Types.STRING));
    }

    @Override
    void apply(String key, Map<Entry, Long> changes) throws Exception {
        List<String> former = Objects.requireNonNullElse(shown.value(), List.of());
        Set<String> wereShown = Set.copyOf(former);
        PriorityQueue<String> first = new PriorityQueue<>(ORDER.reversed());
        first.addAll(former);
        boolean hasLostOne = false;
        for (Map.Entry<Entry, Long> change : changes.entrySet()) {
            String row = change.getKey().row();
            add(rows, row, change.getValue());
            offer(first, row, change.getValue());
            hasLostOne |= change.getValue() < 0 && wereShown.contains(row);
        }
        if (hasLostOne) {
            first.clear();
            for (Map.Entry<String, Long> row : rows.entries()) {
                offer(first, row.getKey(), row.getValue());
            }
        }
        List<String> now = new ArrayList<>(first);
        Collections.sort(now, ORDER);
        shown.update(now.isEmpty() ? null : now);
        Map<String, Long> difference = new HashMap<>();
        count(former, -1, difference);
        count(now, 1, difference);
        for (Map.Entry<String, Long> row : difference.entrySet()) {
            emit(new Change(row.getKey(), row.getValue()));
        }
    }

    private void offer(PriorityQueue<String> first, String row, long times) {
        for (long i = 0; i < Math.min(times, limit); i++) {
            first.add(row);
            if (first.size() > limit) {
                first.poll();
            }
        }
    }

    private void count(List<String> sorted, long sign, Map<String, Long> difference) {
        for (int i = 0; i < sorted.size(); i++) {
            String row = sorted.get(i) + Packed.of(numbered ? Integer.toString(i + 1) : null);
            difference.merge(row, sign, (a, b) -> a + b == 0 ? null : a + b);
        }
    }
}
