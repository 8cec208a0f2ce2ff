package com.snowflake.kafka.connector;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A stand-in for Snowflake's connector. It sends the same rows, and keeps offsets the same way, to account.py. */
public class SnowflakeStreamingSinkConnector extends SinkConnector {
    private Map<String, String> config;

    @Override public String version() { return "0"; }
    @Override public void start(Map<String, String> given) { config = given; }
    @Override public void stop() {}
    @Override public Class<? extends Task> taskClass() { return Appending.class; }
    @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(config); }
    @Override public ConfigDef config() { return new ConfigDef(); }

    public static class Appending extends SinkTask {
        private final ObjectMapper json = new ObjectMapper();
        private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        private final Map<String, String> tables = new HashMap<>();
        private final Map<String, Long> landed = new HashMap<>();
        private final Map<String, List<List<String>>> waiting = new HashMap<>();
        private final Map<String, Long> taken = new HashMap<>();
        private Map<String, String> config;

        @Override public String version() { return "0"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> given) {
            config = given;
            for (String pair : given.get("snowflake.topic2table.map").split(",")) {
                tables.put(pair.split(":")[0], pair.split(":")[1]);
            }
        }

        @Override
        public void open(Collection<TopicPartition> partitions) {
            for (TopicPartition partition : partitions) {
                waiting.remove(partition.topic());
                long last = send(partition.topic(), List.of());
                taken.put(partition.topic(), last);
                if (last >= 0) {
                    context.offset(partition, last + 1);
                }
            }
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            boolean skipNulls = config.get("behavior.on.null.values").equalsIgnoreCase("ignore");
            for (SinkRecord record : records) {
                if (record.kafkaOffset() > taken.get(record.topic()) && !(skipNulls && record.value() == null)) {
                    waiting.computeIfAbsent(record.topic(), topic -> new ArrayList<>()).add(row(record));
                    taken.put(record.topic(), record.kafkaOffset());
                }
            }
        }

        /** Rows land only here, so that Snowflake is seconds behind the topic, as it really is. */
        @Override
        public Map<TopicPartition, OffsetAndMetadata> preCommit(Map<TopicPartition, OffsetAndMetadata> read) {
            waiting.forEach(this::send);
            waiting.clear();
            Map<TopicPartition, OffsetAndMetadata> safe = new HashMap<>();
            for (TopicPartition partition : read.keySet()) {
                if (landed.get(partition.topic()) >= 0) {
                    safe.put(partition, new OffsetAndMetadata(landed.get(partition.topic()) + 1));
                }
            }
            return safe;
        }

        private List<String> row(SinkRecord record) {
            Map<String, Object> metadata = new HashMap<>(Map.of(
                    "topic", record.topic(), "partition", 0, "offset", record.kafkaOffset(), "CreateTime", record.timestamp()));
            if (record.key() != null) {
                metadata.put("key", plain(record.key()));
            }
            if (!record.headers().isEmpty()) {
                Map<String, String> headers = new HashMap<>();
                record.headers().forEach(header -> headers.put(header.key(), String.valueOf(header.value())));
                metadata.put("headers", headers);
            }
            return Arrays.asList(text(metadata), record.value() == null ? null : text(plain(record.value())));
        }

        private Object plain(Object value) {
            if (value instanceof Struct struct) {
                Map<String, Object> fields = new HashMap<>();
                struct.schema().fields().forEach(field -> fields.put(field.name(), plain(struct.get(field))));
                return fields;
            }
            if (value instanceof Double || value instanceof Float) {
                double number = ((Number) value).doubleValue();
                return Double.isFinite(number) ? value : Double.isNaN(number) ? "NaN" : number > 0 ? "Inf" : "-Inf";
            }
            Object bytes = value instanceof ByteBuffer buffer ? buffer.array() : value;
            return bytes instanceof byte[] array ? Base64.getEncoder().encodeToString(array) : value;
        }

        private String text(Object value) {
            try {
                return json.writeValueAsString(value);
            } catch (IOException e) {
                throw new ConnectException(e);
            }
        }

        private long send(String topic, List<List<String>> rows) {
            String table = String.join(
                    ".", config.get("snowflake.database.name"), config.get("snowflake.schema.name"), tables.get(topic));
            String call = text(Map.of(
                    "user", config.get("snowflake.user.name"), "role", config.get("snowflake.role.name"),
                    "key", config.get("snowflake.private.key"), "table", table, "channel", config.get("name") + topic,
                    "rows", rows, "offset", taken.getOrDefault(topic, -1L), "telemetry", config));
            HttpRequest request = HttpRequest.newBuilder(URI.create(config.get("snowflake.url.name") + "/sink"))
                    .POST(HttpRequest.BodyPublishers.ofString(call)).build();
            try {
                JsonNode answer = json.readTree(http.send(request, HttpResponse.BodyHandlers.ofString()).body());
                if (!answer.get("success").asBoolean()) {
                    throw new ConnectException(answer.get("message").asText());
                }
                landed.put(topic, answer.get("offset").asLong());
                return landed.get(topic);
            } catch (IOException | InterruptedException e) {
                throw new ConnectException(e);
            }
        }
    }
}
