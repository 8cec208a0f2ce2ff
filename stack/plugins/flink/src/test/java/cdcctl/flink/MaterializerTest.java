package cdcctl.flink;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.avro.shaded.org.apache.avro.io.BinaryEncoder;
import org.apache.flink.avro.shaded.org.apache.avro.io.EncoderFactory;
import org.apache.flink.runtime.checkpoint.OperatorSubtaskState;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.operators.KeyedProcessOperator;
import org.apache.flink.streaming.util.KeyedOneInputStreamOperatorTestHarness;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import org.apache.flink.types.RowKind;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Runs Flink's reader over the sequences that Python's reader must pass too. */
class MaterializerTest {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String TOPIC = "cdc.public.t";
    private static final int SCHEMA_ID = 7;
    private static final RowType TYPE = RowType.of(new IntType(), VarCharType.STRING_TYPE);
    private static final String DECLARED = """
            [{"number": 1, "missing": null, "compared": false}, {"number": 2, "missing": null, "compared": false}]""";
    private static final String MARKER = """
            {"type": "%s", "serial": %d, "shape": {
              "topic": "%s", "generation": %d, "value_schema_id": %d, "key": [1], "columns": [
                {"number": 1, "wire": "int", "treatment": "keep", "missing": null},
                {"number": 2, "wire": "string", "treatment": "keep", "missing": null}]}}""";

    private record Row(int id, String value) {}

    private final List<Row> shown = new ArrayList<>();
    private OperatorSubtaskState checkpoint;
    private boolean fault;

    static Stream<Named<JsonNode>> sequences() throws IOException {
        Path file = Path.of(System.getProperty("repository"), "tests", "topics", "sequences.json");
        return items(JSON.readTree(file.toFile()))
                .map(each -> Named.of(each.get("name").asText(), each));
    }

    @ParameterizedTest
    @MethodSource("sequences")
    void inOneRun(JsonNode sequence) throws Exception {
        run(sequence.get("records"));
        assertOutcome(sequence);
    }

    @ParameterizedTest
    @MethodSource("sequences")
    void restoredFromACheckpointBeforeEachRecord(JsonNode sequence) throws Exception {
        for (JsonNode record : sequence.get("records")) {
            run(List.of(record));
        }
        assertOutcome(sequence);
    }

    private void assertOutcome(JsonNode sequence) {
        List<Row> expected = items(sequence.get("rows"))
                .map(row -> new Row(row.get(0).asInt(), row.get(1).asText()))
                .toList();
        shown.sort(Comparator.comparingInt(Row::id));
        assertEquals(expected, shown);
        assertEquals(sequence.get("fault").asBoolean(), fault, "fault");
    }

    /** Starts from the last checkpoint, and ends with a new one. */
    private void run(Iterable<JsonNode> records) throws Exception {
        var operator =
                new KeyedProcessOperator<>(new Materializer<RowData>(TOPIC, DECLARED, 1, TYPE, Changelog.unchanged()));
        var flink = new KeyedOneInputStreamOperatorTestHarness<>(operator, record -> true, Types.BOOLEAN);
        try {
            flink.setup(new RowDataSerializer(TYPE));
            flink.initializeState(checkpoint);
            flink.open();
            for (JsonNode record : records) {
                TopicRecord read = new TopicRecord();
                read.marker = header(record);
                read.unchanged = record.has("unchanged") ? "2" : "";
                read.value = value(record);
                flink.processElement(read, 0);
            }
            flink.extractOutputValues().forEach(this::show);
            checkpoint = flink.snapshot(1, 0);
            var saved = operator.getOperatorStateBackend()
                    .getListState(new ListStateDescriptor<>("position", Types.STRING));
            fault = JSON.readTree(saved.get().iterator().next()).get("shape").isNull();
        } finally {
            flink.close();
        }
    }

    private void show(RowData change) {
        Row row = new Row(change.getInt(0), change.getString(1).toString());
        if (change.getRowKind() == RowKind.INSERT || change.getRowKind() == RowKind.UPDATE_AFTER) {
            shown.add(row);
        } else {
            assertTrue(shown.remove(row), () -> "It took back a row that it had not shown: " + row);
        }
    }

    private static String header(JsonNode record) {
        if (!record.has("marker")) {
            return "";
        }
        long serial = record.get(record.has("op") ? "marker_serial" : "serial").asLong();
        int generation = record.get("generation").asInt();
        return MARKER.formatted(record.get("marker").asText(), serial, TOPIC, generation, SCHEMA_ID);
    }

    private static byte[] value(JsonNode record) throws IOException {
        if (!record.has("op")) {
            return record.path("garbage").asText().getBytes(UTF_8);
        }
        String op = record.get("op").asText();
        var bytes = new ByteArrayOutputStream();
        BinaryEncoder avro = EncoderFactory.get().directBinaryEncoder(bytes, null);
        avro.writeFixed(ByteBuffer.allocate(5).putInt(1, SCHEMA_ID).array());
        writeRow(avro, op.equals("d") ? record : null);
        writeRow(avro, op.equals("d") || op.equals("t") ? null : record);
        for (String name : List.of("version", "connector", "name", "db", "schema", "table")) {
            avro.writeString(name);
        }
        avro.writeLong(0); // source.ts_ms
        avro.writeString("false"); // snapshot
        avro.writeIndex(0); // txId
        avro.writeIndex(0); // lsn
        avro.writeInt(record.get("generation").asInt());
        avro.writeLong(record.get("serial").asLong());
        avro.writeString(op);
        avro.writeLong(0); // ts_ms
        return bytes.toByteArray();
    }

    private static void writeRow(BinaryEncoder avro, JsonNode row) throws IOException {
        avro.writeIndex(row == null ? 0 : 1);
        if (row != null) {
            avro.writeIndex(1);
            avro.writeInt(row.get("id").asInt());
            avro.writeIndex(1);
            avro.writeString(row.get("value").asText());
        }
    }

    private static Stream<JsonNode> items(JsonNode array) {
        return StreamSupport.stream(array.spliterator(), false);
    }
}
