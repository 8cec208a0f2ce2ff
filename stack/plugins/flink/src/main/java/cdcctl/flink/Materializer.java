package cdcctl.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.Collector;

/**
 * Reads a table's topic as the loader does: markers give the layout, serial numbers drop repeats and
 * show holes, and the old rows stay until a new copy is whole.
 */
final class Materializer<T> extends KeyedProcessFunction<Boolean, TopicRecord, T> implements CheckpointedFunction {
    private static final long serialVersionUID = 1;
    private static final ObjectMapper JSON = new ObjectMapper();

    /** Where the reader is. After a hole there is no shape, until the next copy begins. */
    public static final class Position {
        public JsonNode shape;
        public int generation;
        public long serial;
        public boolean copying;
    }

    private final String topic;
    private final String declaredJson;
    private final int firstGeneration;
    private final RowType type;
    private final Changelog<T> changelog;

    private transient ListState<String> saved;
    private transient Position at;
    private transient Rows visible;
    private transient Rows next;
    // The row whose key is changing, between its delete and its create.
    private transient ValueState<RowData> moved;
    private transient JsonNode declared;
    private transient List<String> wires;
    private transient int[] declaredPlaces;
    private transient int[] keyPlaces;

    Materializer(String topic, String declaredJson, int firstGeneration, RowType type, Changelog<T> changelog) {
        this.changelog = changelog;
        this.topic = topic;
        this.declaredJson = declaredJson;
        this.firstGeneration = firstGeneration;
        this.type = type;
    }

    @Override
    public void initializeState(FunctionInitializationContext context) throws Exception {
        saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("position", Types.STRING));
        at = new Position();
        for (String json : saved.get()) {
            at = JSON.readValue(json, Position.class);
        }
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) throws Exception {
        saved.update(List.of(JSON.writeValueAsString(at)));
    }

    @Override
    public void open(OpenContext context) throws IOException {
        visible = new Rows(getRuntimeContext(), "visible", type);
        next = new Rows(getRuntimeContext(), "next", type);
        moved = getRuntimeContext().getState(new ValueStateDescriptor<>("moved", InternalTypeInfo.of(type)));
        declared = JSON.readTree(declaredJson);
        takeShape(at.shape);
    }

    private void takeShape(JsonNode shape) {
        at.shape = shape == null || shape.isNull() ? null : shape;
        if (at.shape == null) {
            return;
        }
        wires = new ArrayList<>();
        List<Integer> numbers = new ArrayList<>();
        for (JsonNode column : shape.get("columns")) {
            if (!column.get("treatment").asText().equals("exclude")) {
                wires.add(column.get("wire").asText());
                numbers.add(column.get("number").asInt());
            }
        }
        JsonNode key = shape.get("key");
        keyPlaces = IntStream.range(0, key.size())
                .map(i -> numbers.indexOf(key.get(i).asInt()))
                .toArray();
        declaredPlaces = IntStream.range(0, declared.size())
                .map(i -> numbers.indexOf(declared.get(i).get("number").asInt()))
                .toArray();
    }

    @Override
    public void processElement(TopicRecord record, Context context, Collector<T> downstream) throws Exception {
        read(record, row -> changelog.pass(row, at.generation, at.serial, downstream));
        changelog.reached(at.generation, at.serial, downstream);
    }

    private void read(TopicRecord record, Consumer<RowData> out) throws Exception {
        JsonNode marker = marker(record.marker);
        if (marker != null) {
            obey(marker, out);
        }
        // A topic's first marker is on its first row.
        if (at.shape != null) {
            Envelope change =
                    Envelope.read(record.value, at.shape.get("value_schema_id").asInt(), wires);
            if (change != null && isNext(change.generation(), change.serial())) {
                apply(change, record.unchangedColumns(), at.copying ? next : visible, at.copying ? null : out);
            }
        }
    }

    private JsonNode marker(String header) {
        try {
            JsonNode marker = header.isEmpty() ? null : JSON.readTree(header);
            return marker != null && marker.path("shape").path("topic").asText().equals(topic) ? marker : null;
        } catch (IOException notOurs) {
            return null;
        }
    }

    private void obey(JsonNode marker, Consumer<RowData> out) throws Exception {
        JsonNode shape = marker.get("shape");
        int generation = shape.get("generation").asInt();
        String kind = marker.get("type").asText();
        if (kind.equals("begin") && generation > at.generation && generation >= firstGeneration) {
            next.clear(null);
            // The first copy has no old rows to keep, and flows straight through.
            at.copying = at.generation > 0;
            at.generation = generation;
            at.serial = marker.get("serial").asLong();
            takeShape(shape);
        } else if (at.shape != null && isNext(generation, marker.get("serial").asLong())) {
            int[] formerPlaces = declaredPlaces;
            takeShape(shape);
            checkAddedColumns(formerPlaces);
            if (kind.equals("end") && at.copying) {
                visible.become(next, out);
                at.copying = false;
            }
        }
    }

    /** Postgres forgets an added column's value for older rows when it rewrites the table, as VACUUM FULL does. */
    private void checkAddedColumns(int[] formerPlaces) {
        for (JsonNode column : at.shape.get("columns")) {
            for (int i = 0; i < declared.size(); i++) {
                boolean added = formerPlaces[i] < 0
                        && column.get("number").equals(declared.get(i).get("number"));
                if (added && !column.get("missing").equals(declared.get(i).get("missing"))) {
                    throw new IllegalStateException("The copy in " + topic + " is older than the column "
                            + column.get("name").asText() + ", and Postgres no longer tells its first default");
                }
            }
        }
    }

    private boolean isNext(int generation, long serial) {
        if (generation < at.generation || generation == at.generation && serial <= at.serial) {
            return false;
        }
        if (generation > at.generation || serial > at.serial + 1) {
            at.shape = null;
            return false;
        }
        at.serial = serial;
        return true;
    }

    private void apply(Envelope change, List<String> unchanged, Rows rows, Consumer<RowData> out) throws Exception {
        if (change.op() == 't') {
            rows.clear(out);
        } else if (keyPlaces.length > 0 && change.op() == 'd') {
            String key = identity(pick(change.before(), keyPlaces));
            if (!unchanged.isEmpty()) {
                moved.update(rows.get(key));
            }
            rows.set(key, null, 0, out);
        } else if (keyPlaces.length > 0) {
            String key = identity(pick(change.after(), keyPlaces));
            GenericRowData row = row(change.after());
            RowData former = unchanged.isEmpty() ? null : change.op() == 'c' ? moved.value() : rows.get(key);
            for (int i = 0; former != null && i < row.getArity(); i++) {
                if (unchanged.contains(declared.get(i).get("number").asText())) {
                    row.setField(
                            i, RowData.createFieldGetter(type.getTypeAt(i), i).getFieldOrNull(former));
                }
            }
            rows.set(key, row, 1, out);
        } else {
            if (change.before() != null) {
                rows.add(identity(declaredValues(change.before())), row(change.before()), -1, out);
            }
            if (change.after() != null) {
                rows.add(identity(declaredValues(change.after())), row(change.after()), 1, out);
            }
        }
    }

    private static Object[] pick(Object[] values, int[] places) {
        return Arrays.stream(places)
                .mapToObj(place -> place < 0 ? null : values[place])
                .toArray();
    }

    private Object[] declaredValues(Object[] values) {
        Object[] picked = pick(values, declaredPlaces);
        for (int i = 0; i < picked.length; i++) {
            if (declaredPlaces[i] < 0) {
                picked[i] = Values.asOnTopic(declared.get(i).get("missing").textValue(), type.getTypeAt(i));
            } else if (type.getTypeAt(i).is(LogicalTypeRoot.VARCHAR)) {
                picked[i] = Values.asText(picked[i]);
            }
        }
        return picked;
    }

    private static String identity(Object[] values) throws IOException {
        return JSON.writeValueAsString(values);
    }

    private GenericRowData row(Object[] values) {
        Object[] picked = declaredValues(values);
        for (int i = 0; i < picked.length; i++) {
            try {
                picked[i] = Values.convert(
                        picked[i],
                        type.getTypeAt(i),
                        declared.get(i).get("compared").asBoolean());
            } catch (RuntimeException e) {
                String why = e instanceof Values.Incomparable
                        ? e.getMessage()
                        : "does not fit Flink's " + type.getTypeAt(i).asSummaryString();
                throw new IllegalArgumentException(
                        "A value of column " + type.getFieldNames().get(i) + " in " + topic + " " + why);
            }
        }
        return GenericRowData.of(picked);
    }
}
