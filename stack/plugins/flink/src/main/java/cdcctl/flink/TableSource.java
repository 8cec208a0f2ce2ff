package cdcctl.flink;

import java.util.Properties;
import java.util.Set;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.header.Header;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.source.DataStreamScanProvider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.Collector;

/** The topic's bytes go to one Materializer, in order, and come out as a changelog. */
public record TableSource(String topic, Properties kafka, String columns, int generation, RowType type)
        implements ScanTableSource {

    /** Each record's marker and value. */
    public DataStream<Tuple2<byte[], byte[]>> records(StreamExecutionEnvironment environment) {
        KafkaSource<Tuple2<byte[], byte[]>> source = KafkaSource.<Tuple2<byte[], byte[]>>builder()
                .setPartitions(Set.of(new TopicPartition(topic, 0), new TopicPartition(barrierTopic(), 0)))
                .setProperties(kafka)
                .setProperty("isolation.level", "read_committed")
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setDeserializer(new MarkerAndValue(topic))
                .build();
        return environment
                .fromSource(source, WatermarkStrategy.noWatermarks(), topic)
                .setParallelism(1);
    }

    public DataStream<RowData> rows(DataStream<Tuple2<byte[], byte[]>> records) {
        return records.keyBy(record -> true, Types.BOOLEAN)
                .process(new Materializer(topic, columns, generation, type), InternalTypeInfo.of(type))
                .name("rows of " + topic)
                .setParallelism(1);
    }

    @Override
    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
        return new DataStreamScanProvider() {
            @Override
            public DataStream<RowData> produceDataStream(ProviderContext ids, StreamExecutionEnvironment environment) {
                return rows(records(environment));
            }

            @Override
            public boolean isBounded() {
                return false;
            }
        };
    }

    /**
     * Flink commits its offsets, which `wait` goes by, only when a poll returns, and on a quiet topic that
     * takes ten seconds. The keeper's barriers make it return.
     */
    private String barrierTopic() {
        return topic.replaceFirst("\\.[^.]*\\.[^.]*$", "-barriers");
    }

    @Override
    public ChangelogMode getChangelogMode() {
        return ChangelogMode.all();
    }

    @Override
    public DynamicTableSource copy() {
        return this;
    }

    @Override
    public String asSummaryString() {
        return "cdcctl";
    }

    /** A record's marker header and its value; either is empty where the record has none. */
    private static final class MarkerAndValue implements KafkaRecordDeserializationSchema<Tuple2<byte[], byte[]>> {
        private static final long serialVersionUID = 1;
        private final String topic;

        MarkerAndValue(String topic) {
            this.topic = topic;
        }

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Tuple2<byte[], byte[]>> out) {
            Header marker = record.headers().lastHeader("cdcctl.marker");
            if (record.topic().equals(topic) && (marker != null || record.value() != null)) {
                out.collect(Tuple2.of(orEmpty(marker == null ? null : marker.value()), orEmpty(record.value())));
            }
        }

        private static byte[] orEmpty(byte[] bytes) {
            return bytes == null ? new byte[0] : bytes;
        }

        @Override
        public TypeInformation<Tuple2<byte[], byte[]>> getProducedType() {
            return Types.TUPLE(Types.PRIMITIVE_ARRAY(Types.BYTE), Types.PRIMITIVE_ARRAY(Types.BYTE));
        }
    }
}
