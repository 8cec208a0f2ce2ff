package cdcctl.flink.query;

import java.util.List;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.util.Collector;

/** The row of a SELECT without FROM. It comes with a table's first record, so a job that has read that has it too. */
final class OneRow<T> implements FlatMapFunction<T, Tuple3<Integer, String, Long>>, CheckpointedFunction {
    private static final long serialVersionUID = 1;

    private final int step;
    private transient ListState<Boolean> saved;
    private boolean isSent;

    OneRow(int step) {
        this.step = step;
    }

    @Override
    public void flatMap(T record, Collector<Tuple3<Integer, String, Long>> out) {
        if (!isSent) {
            out.collect(Tuple3.of(step, "", 1L));
        }
        isSent = true;
    }

    @Override
    public void initializeState(FunctionInitializationContext context) throws Exception {
        saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("sent", Types.BOOLEAN));
        saved.get().forEach(sent -> isSent = sent);
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) throws Exception {
        saved.update(List.of(isSent));
    }
}
