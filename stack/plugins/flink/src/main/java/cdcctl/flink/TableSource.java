package cdcctl.flink;

import java.util.Properties;
import java.util.Set;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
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

    public DataStream<TopicRecord> records(StreamExecutionEnvironment environment) {
        KafkaSource<TopicRecord> source = KafkaSource.<TopicRecord>builder()
                .setPartitions(Set.of(new TopicPartition(topic, 0), new TopicPartition(barrierTopic(), 0)))
                .setProperties(kafka)
                .setProperty("isolation.level", "read_committed")
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setDeserializer(new OfTopic(topic))
                .build();
        return environment
                .fromSource(source, WatermarkStrategy.noWatermarks(), topic)
                .setParallelism(1);
    }

    public DataStream<RowData> rows(DataStream<TopicRecord> records) {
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

    private static final class OfTopic implements KafkaRecordDeserializationSchema<TopicRecord> {
        private static final long serialVersionUID = 1;
        private final String topic;

        OfTopic(String topic) {
            this.topic = topic;
        }

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<TopicRecord> out) {
            TopicRecord read = TopicRecord.of(record);
            if (record.topic().equals(topic) && (!read.marker.isEmpty() || read.value.length > 0)) {
                out.collect(read);
            }
        }

        @Override
        public TypeInformation<TopicRecord> getProducedType() {
            return TypeInformation.of(TopicRecord.class);
        }
    }
}
