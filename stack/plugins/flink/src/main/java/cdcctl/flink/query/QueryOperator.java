package cdcctl.flink.query;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;

/**
 * Runs all steps of a plan, on one thread and in one RocksDB. A step names its inputs by their numbers, and the last is
 * the result. The operator takes what `Transactions` does.
 */
class QueryOperator extends AbstractStreamOperator<RowData>
        implements OneInputStreamOperator<Tuple3<Integer, String, Long>, RowData> {
    private static final long serialVersionUID = 1;

    private final String plan;
    private transient List<Step> steps;
    private transient Step failures;
    private transient Transactions transactions;
    private transient long characters;

    QueryOperator(String plan) {
        this.plan = plan;
    }

    @Override
    public void open() throws Exception {
        steps = new ArrayList<>();
        JsonNode all = new ObjectMapper().readTree(plan);
        transactions = new Transactions(this, all);
        for (JsonNode written : all) {
            Step step = step(steps.size(), written);
            written.path("inputs")
                    .forEach(input -> steps.get(input.asInt()).consumers.add(step));
            steps.add(step);
        }
        failures = new Upserts(this, steps.size(), null);
        steps.add(failures);
    }

    private Step step(int number, JsonNode step) {
        return switch (step.get("op").asText()) {
            case "table", "one_row", "union" -> new Step(this);
            case "project" -> new Projection(this, step);
            case "join" -> new Join(this, number, step);
            case "group" -> new Grouping(this, number, step);
            case "top" -> new Top(this, number, step);
            case "result" -> new Upserts(this, number, new Messages(step));
            default -> throw new IllegalArgumentException("The plan has the unknown step " + step.get("op"));
        };
    }

    @Override
    public void processElement(StreamRecord<Tuple3<Integer, String, Long>> record) throws Exception {
        transactions.accept(record.getValue().f0, record.getValue().f1, record.getValue().f2);
    }

    void pass(int step, Change change) throws Exception {
        steps.get(step).accept(change);
        characters += BatchingStep.characters(change);
        if (characters > BatchingStep.MOST_CHARACTERS) {
            flush();
        }
    }

    @Override
    public void prepareSnapshotPreBarrier(long checkpoint) throws Exception {
        transactions.save();
        flush();
    }

    private void flush() throws Exception {
        for (Step step : steps) {
            step.flush();
        }
        characters = 0;
    }

    /** Failures come and go with the rows that cause them. */
    void fail(String message, long count) throws Exception {
        failures.accept(new Change(message, count));
    }

    void send(boolean isFailure, String key, String value) {
        output.collect(new StreamRecord<>(
                GenericRowData.of(isFailure, StringData.fromString(key), StringData.fromString(value))));
    }
}
