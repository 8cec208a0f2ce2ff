package cdcctl.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import org.apache.flink.kafka.shaded.org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.header.Header;

/** What a reader needs of a Kafka record. Each part is empty where the record has none. */
public final class TopicRecord {
    public String marker = "";
    public String unchanged = "";
    public byte[] value = {};

    static TopicRecord of(ConsumerRecord<byte[], byte[]> record) {
        TopicRecord read = new TopicRecord();
        read.marker = header(record, "cdcctl.marker", "json:");
        read.unchanged = header(record, "cdcctl.unchanged", "columns:");
        try {
            read.value = record.value() != null
                    ? record.value()
                    : Base64.getDecoder().decode(header(record, "cdcctl.change", "avro:"));
        } catch (IllegalArgumentException notOurs) {
            // The loader, which meets it too, sets it aside.
        }
        return read;
    }

    private static String header(ConsumerRecord<byte[], byte[]> record, String name, String prefix) {
        Header header = record.headers().lastHeader(name);
        String text = header == null || header.value() == null ? "" : new String(header.value(), UTF_8);
        return text.startsWith(prefix) ? text.substring(prefix.length()) : text;
    }

    /** The numbers of the columns whose values are those that the row had. */
    List<String> unchangedColumns() {
        return unchanged.isEmpty() ? List.of() : Arrays.asList(unchanged.split(" "));
    }
}
