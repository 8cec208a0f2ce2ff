package cdcctl.flink.query;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;

/** Adds up the changes of each key until a checkpoint, which alone commits results. What cancels out costs nothing. */
abstract class BatchingStep extends Step {
    static final int MOST_CHARACTERS = 1 << 19;
    static final int OVERHEAD_CHARACTERS = 100;

    record Entry(int side, String row) {}

    private final int number;
    private final Map<String, Map<Entry, Long>> pending = new LinkedHashMap<>();
    private long characters;

    BatchingStep(QueryOperator operator, int number) {
        super(operator);
        this.number = number;
    }

    /** Takes the changes of one key, whose state is current. No count is zero. */
    abstract void apply(String key, Map<Entry, Long> changes) throws Exception;

    static long characters(Change change) {
        return change.key().length() + change.row().length() + OVERHEAD_CHARACTERS;
    }

    @Override
    final void accept(Change change) throws Exception {
        pending.computeIfAbsent(change.key(), key -> new HashMap<>())
                .merge(new Entry(change.side(), change.row()), change.count(), (a, b) -> a + b == 0 ? null : a + b);
        characters += characters(change);
        if (characters > MOST_CHARACTERS) {
            // An earlier step may be amid one of its keys.
            Object interrupted = operator.getCurrentKey();
            flush();
            operator.setCurrentKey(interrupted);
        }
    }

    @Override
    final void flush() throws Exception {
        for (Map.Entry<String, Map<Entry, Long>> group : pending.entrySet()) {
            if (!group.getValue().isEmpty()) {
                operator.setCurrentKey(number + " " + group.getKey());
                apply(group.getKey(), group.getValue());
            }
        }
        pending.clear();
        characters = 0;
    }

    /** Steps share a state of the same name, each under keys of its own. */
    <V> ValueState<V> valueState(String name, TypeInformation<V> type) {
        return operator.getRuntimeContext().getState(new ValueStateDescriptor<>(name, type));
    }

    <V> MapState<String, V> mapState(String name, TypeInformation<V> type) {
        return operator.getRuntimeContext().getMapState(new MapStateDescriptor<>(name, Types.STRING, type));
    }

    /** Returns how often the item is there now. */
    static long add(MapState<String, Long> counts, String item, long more) throws Exception {
        Long former = counts.get(item);
        long count = (former == null ? 0 : former) + more;
        if (count == 0) {
            counts.remove(item);
        } else {
            counts.put(item, count);
        }
        return count;
    }
}
