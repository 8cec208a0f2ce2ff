package cdcctl.connect;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.header.ConnectHeaders;
import org.apache.kafka.connect.source.SourceRecord;

/** The records of one poll. They get their offsets at its end, when the state to save is known. */
final class Outbox {
    private static final String MARKER_HEADER = "cdcctl.marker";
    // cdcctl.domain.commands says why.
    private static final String MARKER_PREFIX = "json:";
    private static final long FULL_BYTES = 32L << 20;
    private static final int FULL_RECORDS = 50_000;

    private record Letter(int table, String topic, byte[] key, byte[] value, String marker) {}

    private List<Letter> letters = new ArrayList<>();
    private long bytes;

    void add(Shape shape, byte[] key, byte[] value, String marker) {
        letters.add(new Letter(shape.id(), shape.topic(), key, value, marker));
        bytes += value == null ? 0 : value.length;
    }

    boolean full() {
        return bytes >= FULL_BYTES || letters.size() >= FULL_RECORDS;
    }

    /** Past this, even changes that were taken from the stream wait for the next poll if they need look-ups. */
    boolean overflowing() {
        return bytes >= FULL_BYTES + 2 * ChangeQueue.BATCH_BYTES;
    }

    List<SourceRecord> take(IntFunction<Checkpoints.Entry> checkpointOfTable) {
        List<SourceRecord> records = new ArrayList<>(letters.size() + 8);
        for (Letter letter : letters) {
            ConnectHeaders headers = new ConnectHeaders();
            if (letter.marker() != null) {
                headers.addBytes(MARKER_HEADER, (MARKER_PREFIX + letter.marker()).getBytes(UTF_8));
            }
            records.add(record(
                    checkpointOfTable.apply(letter.table()), letter.topic(), letter.key(), letter.value(), headers));
        }
        letters = new ArrayList<>();
        bytes = 0;
        return records;
    }

    /** Connect saves an offset only with a record, so this one is there to carry it. */
    static SourceRecord carrier(Checkpoints.Entry checkpoint, String topic, String value) {
        return record(checkpoint, topic, null, value.getBytes(UTF_8), new ConnectHeaders());
    }

    private static SourceRecord record(
            Checkpoints.Entry checkpoint, String topic, byte[] key, byte[] value, ConnectHeaders headers) {
        return new SourceRecord(
                checkpoint.partition(),
                checkpoint.offset(),
                topic,
                0,
                Schema.OPTIONAL_BYTES_SCHEMA,
                key,
                Schema.OPTIONAL_BYTES_SCHEMA,
                value,
                null,
                headers);
    }
}
