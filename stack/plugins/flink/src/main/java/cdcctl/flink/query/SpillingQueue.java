package cdcctl.flink.query;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;

/** A queue of any length. Its two ends are in memory, and the rest is in Flink's state, in numbered parts. */
final class SpillingQueue {
    private final QueryOperator operator;
    private final String key;
    private final MapState<Long, List<Tuple2<String, Long>>> parts;
    private final ValueState<Tuple2<Long, Long>> bounds;
    private final Deque<Tuple2<String, Long>> head = new ArrayDeque<>();
    private final List<Tuple2<String, Long>> tail = new ArrayList<>();
    private long tailCharacters;
    private long firstPart;
    private long nextPart;

    SpillingQueue(QueryOperator operator, String key) throws Exception {
        this.operator = operator;
        this.key = key;
        var runtime = operator.getRuntimeContext();
        parts = runtime.getMapState(
                new MapStateDescriptor<>("queue", Types.LONG, Types.LIST(Types.TUPLE(Types.STRING, Types.LONG))));
        bounds = runtime.getState(new ValueStateDescriptor<>("queue bounds", Types.TUPLE(Types.LONG, Types.LONG)));
        operator.setCurrentKey(key);
        Tuple2<Long, Long> stored = Objects.requireNonNullElse(bounds.value(), Tuple2.of(0L, 0L));
        firstPart = stored.f0;
        nextPart = stored.f1;
    }

    void add(String text, long number) throws Exception {
        tail.add(Tuple2.of(text, number));
        tailCharacters += BatchingStep.OVERHEAD_CHARACTERS + (text == null ? 0 : text.length());
        if (tailCharacters > BatchingStep.MOST_CHARACTERS) {
            spillTail();
        }
    }

    private void spillTail() throws Exception {
        operator.setCurrentKey(key);
        parts.put(nextPart++, new ArrayList<>(tail));
        tail.clear();
        tailCharacters = 0;
    }

    /** Null if it is empty. */
    Tuple2<String, Long> peek() throws Exception {
        if (head.isEmpty() && firstPart < nextPart) {
            operator.setCurrentKey(key);
            head.addAll(parts.get(firstPart));
            parts.remove(firstPart++);
        } else if (head.isEmpty()) {
            head.addAll(tail);
            tail.clear();
            tailCharacters = 0;
        }
        return head.peek();
    }

    Tuple2<String, Long> remove() throws Exception {
        peek();
        return head.remove();
    }

    void save() throws Exception {
        operator.setCurrentKey(key);
        if (!head.isEmpty()) {
            parts.put(--firstPart, new ArrayList<>(head));
            head.clear();
        }
        if (!tail.isEmpty()) {
            spillTail();
        }
        bounds.update(Tuple2.of(firstPart, nextPart));
    }
}
