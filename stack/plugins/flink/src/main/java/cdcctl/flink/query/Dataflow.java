package cdcctl.flink.query;

import static java.nio.charset.StandardCharsets.UTF_8;

import cdcctl.flink.Changelog;
import cdcctl.flink.TableSource;
import cdcctl.flink.TopicRecord;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Properties;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/** Feeds the tables of a plan to the operator that runs it. */
final class Dataflow {
    private static final TypeInformation<Tuple3<Integer, String, Long>> INPUT =
            Types.TUPLE(Types.INT, Types.STRING, Types.LONG);

    private Dataflow() {}

    static DataStream<RowData> of(String plan, StreamExecutionEnvironment environment, Properties kafka, RowType type)
            throws IOException {
        JsonNode steps = new ObjectMapper().readTree(plan);
        List<DataStream<Tuple3<Integer, String, Long>>> inputs = new ArrayList<>();
        TableSource source = null;
        DataStream<TopicRecord> records = null;
        for (int i = 0; i < steps.size(); i++) {
            int number = i;
            String op = steps.get(i).get("op").asText();
            if (op.equals("table")) {
                source = source(steps.get(i), kafka);
                records = source.records(environment);
                inputs.add(source.rows(records, new TableInput(number), INPUT));
            } else if (op.equals("one_row")) {
                inputs.add(records.flatMap(new OneRow<>(number), INPUT).name("one row"));
            }
        }
        inputs.add(source.commitRecords(environment)
                .map(record -> Tuple3.of(Transactions.COMMIT_RECORD, new String(record.value, UTF_8), 0L), INPUT)
                .name("commit records"));
        return inputs.stream()
                .reduce(DataStream::union)
                .orElseThrow()
                .keyBy(input -> "", Types.STRING)
                .transform("query", InternalTypeInfo.of(type), new QueryOperator(plan))
                .setParallelism(1);
    }

    private static TableSource source(JsonNode step, Properties kafka) {
        JsonNode columns = step.get("columns");
        RowType texts = RowType.of(
                Collections.nCopies(columns.size(), VarCharType.STRING_TYPE).toArray(LogicalType[]::new));
        return new TableSource(
                step.get("topic").asText(),
                kafka,
                columns.toString(),
                step.get("generation").asInt(),
                texts);
    }

    private record TableInput(int step) implements Changelog<Tuple3<Integer, String, Long>> {
        @Override
        public void pass(RowData row, int generation, long serial, Collector<Tuple3<Integer, String, Long>> out) {
            String[] values = new String[row.getArity()];
            for (int i = 0; i < values.length; i++) {
                values[i] = row.isNullAt(i) ? null : row.getString(i).toString();
            }
            boolean isAdded = row.getRowKind() == RowKind.INSERT || row.getRowKind() == RowKind.UPDATE_AFTER;
            out.collect(Tuple3.of(step, Packed.of(values), isAdded ? 1L : -1L));
        }

        @Override
        public void reached(int generation, long serial, Collector<Tuple3<Integer, String, Long>> out) {
            out.collect(Tuple3.of(step, null, Transactions.position(generation, serial)));
        }
    }
}
