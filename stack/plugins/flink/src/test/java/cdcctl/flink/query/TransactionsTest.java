package cdcctl.flink.query;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.runtime.checkpoint.OperatorSubtaskState;
import org.apache.flink.streaming.util.KeyedOneInputStreamOperatorTestHarness;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.BooleanType;
import org.apache.flink.table.types.logical.VarCharType;
import org.junit.jupiter.api.Test;

class TransactionsTest {
    private static final String PLAN = """
            [{"op": "table", "topic": "a", "generation": 1}, {"op": "table", "topic": "b", "generation": 1},
             {"op": "result", "inputs": [0, 1], "key": [], "value": []}]""";
    private static final int A = 0;
    private static final int B = 1;

    private final List<Tuple3<Integer, String, Long>> input = new ArrayList<>();
    private OperatorSubtaskState checkpoint;

    private void row(int table, int generation, long serial) {
        input.add(Tuple3.of(table, "a row", 1L));
        reached(table, generation, serial);
    }

    private void reached(int table, int generation, long serial) {
        input.add(Tuple3.of(table, null, Transactions.position(generation, serial)));
    }

    private void commit(int generationOfA, long serialOfA, long serialOfB) {
        String record = """
                {"tables": {"a": {"generation": %d, "serial": %d}, "b": {"generation": 1, "serial": %d}}}""";
        input.add(Tuple3.of(Transactions.COMMIT_RECORD, record.formatted(generationOfA, serialOfA, serialOfB), 0L));
    }

    /** Goes from the last checkpoint to a new one, and counts the rows that reached the plan's steps. */
    private long passed() throws Exception {
        List<Change> passed = new ArrayList<>();
        QueryOperator operator = new QueryOperator(PLAN) {
            @Override
            void pass(int step, Change change) {
                passed.add(change);
            }
        };
        var flink = new KeyedOneInputStreamOperatorTestHarness<>(operator, record -> "", Types.STRING);
        try {
            flink.setup(new RowDataSerializer(new BooleanType(), VarCharType.STRING_TYPE, VarCharType.STRING_TYPE));
            flink.initializeState(checkpoint);
            flink.open();
            for (var record : input) {
                flink.processElement(record, 0);
            }
            input.clear();
            flink.prepareSnapshotPreBarrier(1);
            checkpoint = flink.snapshot(1, 0);
        } finally {
            flink.close();
        }
        return passed.size();
    }

    private void build() throws Exception {
        row(A, 1, 1);
        commit(1, 1, 1);
        row(B, 1, 1);
        assertEquals(2, passed());
    }

    @Test
    void rowsWaitForTheirCommitRecordAndForTheOtherTable() throws Exception {
        build();
        IntStream.rangeClosed(2, 20_002).forEach(serial -> row(A, 1, serial));
        assertEquals(0, passed());
        commit(1, 20_001, 2);
        assertEquals(0, passed());
        row(B, 1, 2);
        row(B, 1, 3);
        assertEquals(20_001, passed());
        commit(1, 20_002, 3);
        assertEquals(2, passed());
    }

    @Test
    void aTableThatLacksRecordsHoldsTheJobUntilItsNextCopyBegins() throws Exception {
        build();
        commit(1, 9, 2);
        row(B, 1, 2);
        assertEquals(0, passed());
        reached(A, 2, 1);
        row(A, 2, 2);
        assertEquals(1, passed());
        commit(2, 2, 2);
        assertEquals(1, passed());
    }
}
