package cdcctl.flink.streams;

import cdcctl.flink.Changelog;
import cdcctl.flink.TableSource;
import cdcctl.flink.TopicRecord;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/**
 * A captured table's changes for a Python job, each as a JSON list: the row before, the row after, and the generation,
 * the serial and the change's place among those of one record. Values are in Postgres's text.
 */
public final class Changes implements Changelog<String> {
    private static final long serialVersionUID = 1;
    private static final ObjectMapper JSON = new ObjectMapper();

    private final RowType type;
    // No checkpoint comes between the changes of one record, so these need not be saved.
    private transient JsonNode before;
    private transient long place;

    private Changes(RowType type) {
        this.type = type;
    }

    /** `columns` is as TableFactory's option, and also says of each its `name` and whether it is an `array`. */
    public static DataStream<String> of(
            StreamExecutionEnvironment environment, String topic, Properties kafka, String columns, int generation)
            throws IOException {
        List<RowType.RowField> fields = new ArrayList<>();
        for (JsonNode column : JSON.readTree(columns)) {
            LogicalType text = VarCharType.STRING_TYPE;
            fields.add(new RowType.RowField(
                    column.get("name").asText(), column.get("array").asBoolean() ? new ArrayType(text) : text));
        }
        TableSource table = new TableSource(topic, kafka, columns, generation, new RowType(fields));
        DataStream<TopicRecord> records = table.records(environment);
        records.getTransformation().setUid("records of " + topic);
        DataStream<String> changes = table.rows(records, new Changes(table.type()), Types.STRING);
        changes.getTransformation().setUid("rows of " + topic);
        return changes.assignTimestampsAndWatermarks(Topics.withoutEventTime());
    }

    @Override
    public void pass(RowData change, int generation, long serial, Collector<String> out) {
        RowKind kind = change.getRowKind();
        if (kind == RowKind.UPDATE_BEFORE) {
            before = texts(change);
            return;
        }
        out.collect(JSON.createArrayNode()
                .add(kind == RowKind.DELETE ? texts(change) : kind == RowKind.INSERT ? null : before)
                .add(kind == RowKind.DELETE ? null : texts(change))
                .add(generation)
                .add(serial)
                .add(place++)
                .toString());
    }

    @Override
    public void reached(int generation, long serial, Collector<String> out) {
        place = 0;
    }

    private JsonNode texts(RowData row) {
        ArrayNode texts = JSON.createArrayNode();
        for (int i = 0; i < row.getArity(); i++) {
            if (row.isNullAt(i)) {
                texts.addNull();
            } else if (type.getTypeAt(i) instanceof ArrayType) {
                ArrayData items = row.getArray(i);
                ArrayNode list = texts.addArray();
                for (int at = 0; at < items.size(); at++) {
                    list.add(items.isNullAt(at) ? null : items.getString(at).toString());
                }
            } else {
                texts.add(row.getString(i).toString());
            }
        }
        return texts;
    }
}
