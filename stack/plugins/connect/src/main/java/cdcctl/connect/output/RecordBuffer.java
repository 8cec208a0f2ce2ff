package cdcctl.connect.output;

import static java.nio.charset.StandardCharsets.UTF_8;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.TableSchema;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.function.IntFunction;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.header.ConnectHeaders;
import org.apache.kafka.connect.source.SourceRecord;

/** The records of one poll. They get their offsets at its end, when the state to save is known. */
public final class RecordBuffer {
    private static final long FULL_BYTES = 32L << 20;
    private static final int FULL_RECORDS = 50_000;
    private static final Schema BYTES = Schema.OPTIONAL_BYTES_SCHEMA;

    /** Each may be null. Their texts have prefixes, since Connect would parse JSON and numbers into what sinks refuse. */
    record Headers(String marker, String unchanged, byte[] partialChange) {
        static Headers of(String marker) {
            return new Headers(marker, null, null);
        }

        void addTo(ConnectHeaders headers) {
            if (marker != null) {
                headers.addBytes("cdcctl.marker", ("json:" + marker).getBytes(UTF_8));
            }
            if (unchanged != null) {
                headers.addBytes("cdcctl.unchanged", ("columns:" + unchanged).getBytes(UTF_8));
            }
            if (partialChange != null) {
                headers.addBytes(
                        "cdcctl.change", ("avro:" + Base64.getEncoder().encodeToString(partialChange)).getBytes(UTF_8));
            }
        }
    }

    private record Pending(int table, String topic, byte[] key, byte[] value, Headers headers) {}

    private List<Pending> pending = new ArrayList<>();
    private long bytes;

    void add(TableSchema schema, byte[] key, byte[] value, Headers headers) {
        pending.add(new Pending(schema.id(), schema.topic(), key, value, headers));
        byte[] content = headers == null || headers.partialChange() == null ? value : headers.partialChange();
        bytes += content == null ? 0 : content.length;
    }

    public boolean full() {
        return bytes >= FULL_BYTES || pending.size() >= FULL_RECORDS;
    }

    public boolean nearlyFull() {
        return bytes >= FULL_BYTES * 0.9 || pending.size() >= FULL_RECORDS * 0.9;
    }

    /** Past this, even changes that were taken from the stream wait for the next poll if they need look-ups. */
    public boolean overflowing() {
        return bytes >= FULL_BYTES + 2 * Change.BATCH_BYTES;
    }

    public List<SourceRecord> take(IntFunction<OffsetStore.Entry> offsetOfTable) {
        List<SourceRecord> records = new ArrayList<>(pending.size() + 8);
        Long now = System.currentTimeMillis();
        OffsetStore.Entry offset = null;
        int table = -1;
        for (Pending each : pending) {
            ConnectHeaders headers = new ConnectHeaders();
            if (each.headers() != null) {
                each.headers().addTo(headers);
            }
            offset = each.table() == table ? offset : offsetOfTable.apply(each.table());
            table = each.table();
            records.add(new TableRecord(offset, each.topic(), each.key(), each.value(), now, headers));
        }
        pending = new ArrayList<>();
        bytes = 0;
        return records;
    }

    /** Connect saves an offset only with a record, so this one is there to carry it. */
    public static SourceRecord offsetRecord(OffsetStore.Entry stored, String topic, String value) {
        return new SourceRecord(
                stored.partition(), stored.offset(), topic, 0, BYTES, null, BYTES, value.getBytes(UTF_8));
    }

    /** Connect keeps each distinct record, to hand it back after the commit. Nothing is wanted of these, so all are equal. */
    private static final class TableRecord extends SourceRecord {
        TableRecord(OffsetStore.Entry stored, String topic, byte[] key, byte[] value, Long at, ConnectHeaders headers) {
            super(stored.partition(), stored.offset(), topic, 0, BYTES, key, BYTES, value, at, headers);
        }

        @Override
        public boolean equals(Object other) {
            return other instanceof TableRecord;
        }

        @Override
        public int hashCode() {
            return 0;
        }
    }
}
