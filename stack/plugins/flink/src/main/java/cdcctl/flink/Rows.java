package cdcctl.flink;

import java.util.Map;
import java.util.function.Consumer;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.binary.BinaryRowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;

/** A table's rows in Flink's state: by key, a row and how often it is there. Each change is passed on. */
final class Rows {
    private final MapState<String, Tuple2<RowData, Long>> state;
    private final RowDataSerializer serializer;

    Rows(RuntimeContext runtime, String name, RowType type) {
        state = runtime.getMapState(
                new MapStateDescriptor<>(name, Types.STRING, Types.TUPLE(InternalTypeInfo.of(type), Types.LONG)));
        serializer = new RowDataSerializer(type);
    }

    RowData get(String key) throws Exception {
        Tuple2<RowData, Long> stored = state.get(key);
        return stored == null ? null : stored.f0;
    }

    void add(String key, RowData row, long more, Consumer<RowData> out) throws Exception {
        Tuple2<RowData, Long> old = state.get(key);
        set(key, row, Math.max(0, (old == null ? 0 : old.f1) + more), out);
    }

    void set(String key, RowData row, long count, Consumer<RowData> out) throws Exception {
        Tuple2<RowData, Long> old = state.get(key);
        BinaryRowData now = count == 0 ? null : serializer.toBinaryRow(row).copy();
        if (now == null) {
            state.remove(key);
        } else {
            state.put(key, Tuple2.of(now, count));
        }
        long had = old == null ? 0 : old.f1;
        if (old != null && now != null && !serializer.toBinaryRow(old.f0).equals(now)) {
            emit(old.f0, RowKind.UPDATE_BEFORE, had, out);
            emit(now, RowKind.UPDATE_AFTER, count, out);
        } else if (count > had) {
            emit(now, RowKind.INSERT, count - had, out);
        } else if (old != null) {
            emit(old.f0, RowKind.DELETE, had - count, out);
        }
    }

    void clear(Consumer<RowData> out) throws Exception {
        for (Tuple2<RowData, Long> stored : state.values()) {
            emit(stored.f0, RowKind.DELETE, stored.f1, out);
        }
        state.clear();
    }

    /** Takes over the other's rows, and passes on only the differences. */
    void become(Rows next, Consumer<RowData> out) throws Exception {
        for (var entries = state.iterator(); entries.hasNext(); ) {
            Map.Entry<String, Tuple2<RowData, Long>> entry = entries.next();
            if (!next.state.contains(entry.getKey())) {
                emit(entry.getValue().f0, RowKind.DELETE, entry.getValue().f1, out);
                entries.remove();
            }
        }
        for (Map.Entry<String, Tuple2<RowData, Long>> entry : next.state.entries()) {
            set(entry.getKey(), entry.getValue().f0, entry.getValue().f1, out);
        }
        next.state.clear();
    }

    private void emit(RowData row, RowKind kind, long times, Consumer<RowData> out) {
        for (long i = 0; out != null && i < times; i++) {
            RowData copy = serializer.copy(row);
            copy.setRowKind(kind);
            out.accept(copy);
        }
    }
}
