package cdcctl.flink.query;

import java.util.ArrayList;
import java.util.List;

/** A step of a plan. By itself, it passes on what it is given, as a table or a union does. */
class Step {
    final QueryOperator operator;
    final List<Step> consumers = new ArrayList<>();

    Step(QueryOperator operator) {
        this.operator = operator;
    }

    void accept(Change change) throws Exception {
        emit(change);
    }

    /** Passes on all that follows from what it was given. */
    void flush() throws Exception {}

    final void emit(Change change) throws Exception {
        for (Step consumer : consumers) {
            consumer.accept(change);
        }
    }
}
