package cdcctl.connect.output;

import cdcctl.connect.model.Json;
import cdcctl.connect.model.Progress;
import cdcctl.connect.model.TableSchema;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.connect.storage.OffsetStorageReader;

/** The plugin's state, kept as Connect offsets so that it commits with the records that it describes. */
public final class OffsetStore {
    public static final String REPLAY_LSN = "lsn_replay";
    private static final String LSN = "lsn_commit";
    private static final String READ_LSN = "lsn_read";
    private static final String SENT = "sent";
    private static final String UNSEEN = "unseen";
    private static final String JSON = "json";

    public record Entry(Map<String, ?> partition, Map<String, ?> offset) {}

    /**
     * All up to the commit that ends at `lsn` is in Kafka, and `sent` events of the next transaction.
     * Snapshots may not see the `unseen` transactions among those yet. The slot must keep what follows `replayLsn`,
     * since changes from there on are held. Nothing in Kafka comes from the log beyond `readLsn`.
     */
    public record Position(long lsn, long sent, List<Long> unseen, long replayLsn, long readLsn) {}

    public record SavedTable(TableSchema schema, Progress progress) {}

    private final String epoch;
    private final OffsetStorageReader reader;

    public OffsetStore(String epoch, OffsetStorageReader reader) {
        this.epoch = epoch;
        this.reader = reader;
    }

    public Position loadPosition() {
        Map<String, Object> offset = reader.offset(partition("stream"));
        if (offset == null) {
            return null;
        }
        Long[] unseen = Json.read((String) offset.getOrDefault(UNSEEN, "[]"), Long[].class);
        long lsn = number(offset, LSN, 0);
        return new Position(
                lsn,
                number(offset, SENT, 0),
                List.of(unseen),
                number(offset, REPLAY_LSN, lsn),
                number(offset, READ_LSN, lsn));
    }

    private static long number(Map<String, Object> offset, String name, long otherwise) {
        return ((Number) offset.getOrDefault(name, otherwise)).longValue();
    }

    /** As the connector left it under an earlier slot; or null. */
    public SavedTable loadFormer(String formerEpoch, int id) {
        return new OffsetStore(formerEpoch, reader)
                .loadTables(new int[] {id}).stream().findFirst().orElse(null);
    }

    public List<SavedTable> loadTables() {
        Map<String, Object> index = reader.offset(partition("tables"));
        return loadTables(index == null ? new int[0] : read(index, int[].class));
    }

    private List<SavedTable> loadTables(int[] ids) {
        var offsets = reader.offsets(Arrays.stream(ids)
                .boxed()
                .flatMap(id -> Stream.of(partition("shape-" + id), partition("progress-" + id)))
                .toList());
        List<SavedTable> tables = new ArrayList<>();
        for (int id : ids) {
            var shape = offsets.get(partition("shape-" + id));
            var progress = offsets.get(partition("progress-" + id));
            if (shape != null && progress != null) {
                tables.add(new SavedTable(
                        TableSchema.parse(read(shape, ObjectNode.class)), read(progress, Progress.class)));
            }
        }
        return tables;
    }

    public Entry of(Position position) {
        return new Entry(
                partition("stream"),
                Map.of(
                        LSN,
                        position.lsn(),
                        SENT,
                        position.sent(),
                        UNSEEN,
                        Json.write(position.unseen()),
                        REPLAY_LSN,
                        position.replayLsn(),
                        READ_LSN,
                        position.readLsn()));
    }

    public Entry of(TableSchema schema) {
        return new Entry(partition("shape-" + schema.id()), Map.of(JSON, schema.json()));
    }

    public Entry of(int table, Progress progress) {
        return json("progress-" + table, progress);
    }

    public Entry index(Collection<Integer> tables) {
        return json("tables", tables);
    }

    private Entry json(String part, Object value) {
        return new Entry(partition(part), Map.of(JSON, Json.write(value)));
    }

    private Map<String, String> partition(String part) {
        // Connect looks offsets up by the partition's bytes, so the keys need a fixed order.
        return Map.of("cdcctl", epoch + "/" + part);
    }

    private static <T> T read(Map<String, Object> offset, Class<T> type) {
        return Json.read((String) offset.get(JSON), type);
    }
}
