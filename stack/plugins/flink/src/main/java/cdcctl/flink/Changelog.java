package cdcctl.flink;

import java.io.Serializable;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.Collector;

/** The form in which a table's changes are passed on. */
public interface Changelog<T> extends Serializable {
    /** The change follows from the record with this generation and serial. */
    void pass(RowData change, int generation, long serial, Collector<T> out);

    /** All changes up to this record of the topic have been passed on. */
    default void reached(int generation, long serial, Collector<T> out) {}

    static Changelog<RowData> unchanged() {
        return (change, generation, serial, out) -> out.collect(change);
    }
}
