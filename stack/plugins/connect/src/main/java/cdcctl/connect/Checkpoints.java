package cdcctl.connect;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.connect.storage.OffsetStorageReader;

/** The plugin's state, kept as Connect offsets so that it commits with the records that it describes. */
final class Checkpoints {
    static final String LSN = "lsn_commit";
    private static final String SENT = "sent";
    private static final String UNSEEN = "unseen";
    private static final String JSON = "json";

    record Entry(Map<String, ?> partition, Map<String, ?> offset) {}

    /**
     * All up to the commit that ends at `lsn` is in Kafka, and `sent` events of the next transaction.
     * Snapshots may not see the `unseen` transactions among those yet.
     */
    record Position(long lsn, long sent, List<Long> unseen) {}

    record SavedTable(Shape shape, Progress progress) {}

    private final String epoch;
    private final OffsetStorageReader reader;

    Checkpoints(Options options, OffsetStorageReader reader) {
        this.epoch = options.epoch();
        this.reader = reader;
    }

    Position loadPosition() {
        Map<String, Object> offset = reader.offset(partition("stream"));
        if (offset == null) {
            return null;
        }
        Long[] unseen = Json.read((String) offset.getOrDefault(UNSEEN, "[]"), Long[].class);
        return new Position(
                ((Number) offset.get(LSN)).longValue(), ((Number) offset.get(SENT)).longValue(), List.of(unseen));
    }

    List<SavedTable> loadTables() {
        Map<String, Object> index = reader.offset(partition("tables"));
        int[] ids = index == null ? new int[0] : read(index, int[].class);
        var offsets = reader.offsets(Arrays.stream(ids)
                .boxed()
                .flatMap(id -> Stream.of(partition("shape-" + id), partition("progress-" + id)))
                .toList());
        List<SavedTable> tables = new ArrayList<>();
        for (int id : ids) {
            tables.add(new SavedTable(
                    Shape.parse(read(offsets.get(partition("shape-" + id)), ObjectNode.class)),
                    read(offsets.get(partition("progress-" + id)), Progress.class)));
        }
        return tables;
    }

    Entry of(Position position) {
        return new Entry(
                partition("stream"),
                Map.of(LSN, position.lsn(), SENT, position.sent(), UNSEEN, Json.write(position.unseen())));
    }

    Entry of(Shape shape) {
        return new Entry(partition("shape-" + shape.id()), Map.of(JSON, shape.json()));
    }

    Entry of(int table, Progress progress) {
        return json("progress-" + table, progress);
    }

    Entry index(Collection<Integer> tables) {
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
