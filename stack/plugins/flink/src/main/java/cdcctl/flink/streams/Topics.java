package cdcctl.flink.streams;

import java.time.Duration;
import java.util.Properties;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.Collector;

/** Reads and writes topics for a Python job. A record is a row of its key's and its value's bytes. */
public final class Topics {
    private Topics() {}

    /** With a negative `outOfOrderMillis`, the records have no event time. */
    public static DataStream<Row> read(
            StreamExecutionEnvironment environment, String topic, Properties kafka, long outOfOrderMillis) {
        KafkaSource<Row> source = KafkaSource.<Row>builder()
                .setTopics(topic)
                .setProperties(kafka)
                .setProperty("isolation.level", "read_committed")
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setDeserializer(new AsRows())
                .build();
        WatermarkStrategy<Row> watermarks = outOfOrderMillis < 0
                ? withoutEventTime()
                : WatermarkStrategy.forBoundedOutOfOrderness(Duration.ofMillis(outOfOrderMillis));
        return environment
                .fromSource(source, watermarks, topic)
                .uid("records of " + topic)
                .setParallelism(1);
    }

    /** Exactly once: a checkpoint commits what was written before it. */
    public static void write(DataStream<Row> records, String topic, Properties kafka, String transactionPrefix) {
        KafkaSink<Row> sink = KafkaSink.<Row>builder()
                .setKafkaProducerConfig(kafka)
                .setRecordSerializer(KafkaRecordSerializationSchema.<Row>builder()
                        .setTopic(topic)
                        .setKeySerializationSchema(new Field(0))
                        .setValueSerializationSchema(new Field(1))
                        .build())
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(transactionPrefix)
                .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
                .build();
        records.sinkTo(sink).name(topic).uid("writer of " + topic).setParallelism(1);
    }

    /** Such a stream is always idle, so that it holds back the watermark of none that it is joined with. */
    static <T> WatermarkStrategy<T> withoutEventTime() {
        return context -> new WatermarkGenerator<>() {
            @Override
            public void onEvent(T event, long timestamp, WatermarkOutput output) {}

            @Override
            public void onPeriodicEmit(WatermarkOutput output) {
                output.markIdle();
            }
        };
    }

    private record Field(int place) implements SerializationSchema<Row> {
        @Override
        public byte[] serialize(Row record) {
            return (byte[]) record.getField(place);
        }
    }

    private static final class AsRows implements KafkaRecordDeserializationSchema<Row> {
        private static final long serialVersionUID = 1;

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Row> out) {
            out.collect(Row.of(record.key(), record.value()));
        }

        @Override
        public TypeInformation<Row> getProducedType() {
            return Types.ROW(Types.PRIMITIVE_ARRAY(Types.BYTE), Types.PRIMITIVE_ARRAY(Types.BYTE));
        }
    }
}
