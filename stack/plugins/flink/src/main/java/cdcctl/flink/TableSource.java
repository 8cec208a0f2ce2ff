package cdcctl.flink;

import java.time.Duration;
import java.time.Instant;
import java.util.Properties;
import java.util.stream.Collectors;
import java.util.stream.Stream;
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
        // Flink commits its offsets, which `wait` goes by, only when a poll returns, and on a quiet topic that takes
        // ten seconds. The keeper's barriers make it return.
        return read(environment, topic, OffsetsInitializer.earliest(), ownTopic("barriers"));
    }

    /** From a little while ago, since one of each minute's lists all tables. */
    public DataStream<TopicRecord> commitRecords(StreamExecutionEnvironment environment) {
        long recently = Instant.now().minus(Duration.ofMinutes(3)).toEpochMilli();
        return read(environment, ownTopic("commits"), OffsetsInitializer.timestamp(recently));
    }

    private DataStream<TopicRecord> read(
            StreamExecutionEnvironment environment, String name, OffsetsInitializer start, String... ignored) {
        KafkaSource<TopicRecord> source = KafkaSource.<TopicRecord>builder()
                .setPartitions(Stream.concat(Stream.of(name), Stream.of(ignored))
                        .map(each -> new TopicPartition(each, 0))
                        .collect(Collectors.toSet()))
                .setProperties(kafka)
                .setProperty("isolation.level", "read_committed")
                .setStartingOffsets(start)
                .setDeserializer(new OfTopic(name))
                .build();
        return environment
                .fromSource(source, WatermarkStrategy.noWatermarks(), name)
                .setParallelism(1);
    }

    public <T> DataStream<T> rows(DataStream<TopicRecord> records, Changelog<T> changelog, TypeInformation<T> form) {
        return records.keyBy(record -> true, Types.BOOLEAN)
                .process(new Materializer<>(topic, columns, generation, type, changelog), form)
                .name("rows of " + topic)
                .setParallelism(1);
    }

    @Override
    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
        return new DataStreamScanProvider() {
            @Override
            public DataStream<RowData> produceDataStream(ProviderContext ids, StreamExecutionEnvironment environment) {
                return rows(records(environment), Changelog.unchanged(), InternalTypeInfo.of(type));
            }

            @Override
            public boolean isBounded() {
                return false;
            }
        };
    }

    private String ownTopic(String kind) {
        return topic.replaceFirst("\\.[^.]*\\.[^.]*$", "-" + kind);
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
