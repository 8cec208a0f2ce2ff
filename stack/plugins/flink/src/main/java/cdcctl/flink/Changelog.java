package cdcctl.flink;

import java.io.Serializable;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.Collector;

/** The form in which a table's changes are passed on. */
public interface Changelog<T> extends Serializable {
    T of(RowData change);

    /** All changes up to this record of the topic have been passed on. */
    default void reached(int generation, long serial, Collector<T> out) {}
}
