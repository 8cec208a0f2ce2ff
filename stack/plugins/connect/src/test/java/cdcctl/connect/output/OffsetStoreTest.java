package cdcctl.connect.output;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import cdcctl.connect.model.Damage;
import cdcctl.connect.model.Json;
import cdcctl.connect.model.Progress;
import cdcctl.connect.model.Progress.Cursor;
import cdcctl.connect.model.Progress.Phase;
import cdcctl.connect.model.Schemas;
import cdcctl.connect.model.StreamPlace;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.output.OffsetStore.Position;
import cdcctl.connect.output.OffsetStore.SavedTable;
import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.InputStream;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.storage.OffsetStorageReader;
import org.junit.jupiter.api.Test;

class OffsetStoreTest {
    private static final Progress COPYING = new Progress(
            5,
            2,
            1025,
            Phase.COPYING,
            null,
            1024,
            true,
            new Cursor(true, List.of(102L), List.of("42")),
            700L,
            650L,
            900L,
            new StreamPlace(800, 2),
            1000,
            new Damage("t", null, true, 1020L));

    private final OffsetsTopic topic = new OffsetsTopic();
    private final OffsetStore store = new OffsetStore("e1", topic);

    /** Keeps offsets as Connect does: as JSON without schemas, by the partition's bytes. */
    private static final class OffsetsTopic implements OffsetStorageReader {
        private final Map<String, byte[]> records = new HashMap<>();
        private final JsonConverter converter = new JsonConverter();

        OffsetsTopic() {
            converter.configure(Map.of("schemas.enable", false), false);
        }

        void save(OffsetStore.Entry entry) {
            records.put(key(entry.partition()), converter.fromConnectData("", null, entry.offset()));
        }

        void load(String resource) throws IOException {
            try (InputStream file = OffsetStoreTest.class.getResourceAsStream(resource)) {
                for (JsonNode each : Json.read(new String(file.readAllBytes(), UTF_8), JsonNode.class)) {
                    records.put(
                            each.get("partition").toString(),
                            each.get("offset").toString().getBytes(UTF_8));
                }
            }
        }

        private String key(Map<String, ?> partition) {
            return new String(converter.fromConnectData("", null, partition), UTF_8);
        }

        @Override
        @SuppressWarnings("unchecked")
        public <T> Map<String, Object> offset(Map<String, T> partition) {
            return (Map<String, Object>)
                    converter.toConnectData("", records.get(key(partition))).value();
        }

        @Override
        public <T> Map<Map<String, T>, Map<String, Object>> offsets(Collection<Map<String, T>> partitions) {
            Map<Map<String, T>, Map<String, Object>> found = new HashMap<>();
            partitions.forEach(partition -> found.put(partition, offset(partition)));
            return found;
        }
    }

    @Test
    void aNewPipelineHasNothing() {
        assertNull(store.loadPosition());
        assertEquals(List.of(), store.loadTables());
    }

    @Test
    void aPositionComesBack() {
        // An LSN is unsigned.
        for (Position position :
                List.of(new Position(1, 0, List.of(), 1, 2), new Position(-2, 3, List.of(7L, 4294967295L), -3, -1))) {
            topic.save(store.of(position));
            assertEquals(position, store.loadPosition());
        }
    }

    @Test
    void aTableComesBackWithTheFieldsThatOnlyReadersNeed() {
        TableSchema schema = Schemas.keyed();
        topic.save(store.index(List.of(schema.id())));
        topic.save(store.of(schema));
        topic.save(store.of(schema.id(), COPYING));
        assertEquals(List.of(new SavedTable(schema, COPYING)), store.loadTables());
        assertTrue(store.loadTables().get(0).schema().json().contains("\"target_name\""));
    }

    @Test
    void anotherEpochSeesNothing() {
        topic.save(store.of(new Position(1, 0, List.of(), 1, 1)));
        topic.save(store.index(List.of(3)));
        assertNull(new OffsetStore("e2", topic).loadPosition());
        assertEquals(List.of(), new OffsetStore("e2", topic).loadTables());
    }

    @Test
    void theStoredNamesStay() {
        OffsetStore.Entry position = store.of(new Position(9, 3, List.of(7L), 8, 12));
        assertEquals(
                Map.of("lsn_commit", 9L, "sent", 3L, "unseen", "[7]", "lsn_replay", 8L, "lsn_read", 12L),
                position.offset());
        String progress = """
                {"version": 5, "generation": 2, "serial": 1025, "phase": "COPYING", "reason": null, "rows_copied": 1024,
                 "resumable": true, "cursor": {"whole": true, "parts": [102], "after": ["42"]},
                 "unconfirmed_since": 700, "truncated_in":650,"ahead_until": 900, "live_serial": 1000,
                 "held_from": {"lsn": 800, "event": 2},
                 "damage": {"token": "t", "bounds": null, "begun": true, "serial": 1020}}""";
        String stored = (String) store.of(3, COPYING).offset().get("json");
        assertEquals(Json.read(progress, JsonNode.class), Json.read(stored, JsonNode.class));
    }

    @Test
    void readsThePositionOfAnEarlierRelease() throws IOException {
        topic.load("/offsets-637cf51.json");
        assertEquals(new Position(26_843_176, 2, List.of(), 26_843_176, 26_843_176), store.loadPosition());
    }

    @Test
    void readsTheTablesOfAnEarlierRelease() throws IOException {
        topic.load("/offsets-637cf51.json");
        List<SavedTable> tables = store.loadTables();
        Cursor cursor = new Cursor(true, List.of(16391L), List.of("1024"));
        assertEquals(
                List.of(
                        new Progress(
                                1, 1, 1025, Phase.COPYING, null, 1024, true, cursor, null, null, null, null, 0, null),
                        new Progress(
                                1,
                                1,
                                4,
                                Phase.OUTDATED,
                                "a partition was truncated",
                                2,
                                true,
                                null,
                                null,
                                null,
                                null,
                                null,
                                0,
                                null)),
                tables.stream().map(SavedTable::progress).toList());

        TableSchema keyed = tables.get(0).schema();
        assertEquals("cdc.public.keyed", keyed.topic());
        assertEquals(
                List.of("id", "value"),
                keyed.columns().stream().map(TableSchema.Column::name).toList());
        assertTrue(keyed.copiedByRanges());
        // That release had no key for markers, no labels of enums, and no order for a partition's columns.
        assertEquals(0, keyed.markerKeySchemaId());
        assertNull(keyed.columns().get(1).labels());
        assertEquals(List.of(), keyed.order(16391));
        assertEquals(List.of(), tables.get(1).schema().key());
    }
}
