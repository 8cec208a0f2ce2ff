package cdcctl.connect.output;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Change;
import cdcctl.connect.model.Json;
import cdcctl.connect.model.TableFault;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.output.RecordBuffer.Headers;
import cdcctl.connect.source.CopiedRow;
import com.fasterxml.jackson.databind.util.RawValue;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.Collectors;

/** Writes one table's changes and markers, as Debezium's consumers expect them, and numbers them. */
public final class TopicWriter {
    private final TableSchema schema;
    private final int[] key;
    private final Envelopes envelopes;
    private final RecordBuffer buffer;
    private final CaptureConfig options;
    private long serial;

    public TopicWriter(TableSchema schema, long serial, CaptureConfig options, RecordBuffer buffer) {
        this.schema = schema;
        this.key = schema.keyIndexes();
        this.serial = serial;
        this.envelopes = new Envelopes(schema, options);
        this.buffer = buffer;
        this.options = options;
    }

    public long serial() {
        return serial;
    }

    /** To other consumers, a copy that replaces another starts with a truncate. */
    public void beginAgain(long lsn) {
        if (options.truncateEvents()) {
            String marker = nextMarker("begin");
            Change truncate = new Change('t', null, null, Change.Origin.now(lsn));
            buffer.add(schema, null, envelopes.value(truncate, serial), Headers.of(marker));
        } else {
            buffer.add(schema, envelopes.markerKey(), null, Headers.of(nextMarker("begin")));
        }
    }

    /** To other consumers, a tombstone. */
    public void mark(String type) {
        if (serial == 0) {
            buffer.add(schema, envelopes.markerKey(), null, Headers.of(nextMarker("begin")));
        }
        buffer.add(schema, envelopes.markerKey(), null, Headers.of(nextMarker(type)));
    }

    private String nextMarker(String type) {
        return Json.write(Map.of("type", type, "serial", ++serial, "shape", new RawValue(schema.json())));
    }

    /** A repaired key may be equal to the source's, and yet be spelt otherwise. */
    public boolean movesRow(Change change) {
        return (change.op() == 'r' || change.op() == 'u') && change.before() != null && keyDiffers(change);
    }

    /**
     * What the stream left out was looked up later, when the row may have been newer, or gone. If `readersHaveRow`,
     * cdcctl's own readers are told to take it from the row as they have it.
     */
    public void write(Change change, boolean readersHaveRow) {
        boolean gone = change.lacksValues();
        boolean repair = change.op() == 'r' && change.before() != null;
        boolean moved = movesRow(change);
        boolean isSent = !gone || readersHaveRow && !repair && serial > 0 && hasKey(change.after());
        String unchanged = readersHaveRow && isSent ? unchanged(change) : null;
        if (moved) {
            send(new Change('d', change.before(), null, change.origin()), unchanged, false);
        }
        if (isSent) {
            String[] after = gone ? withoutGaps(change.after()) : change.after();
            char op = repair ? 'r' : moved ? 'c' : change.op();
            send(new Change(op, moved || repair ? null : change.before(), after, change.origin()), unchanged, gone);
        }
    }

    public void writeCopied(CopiedRow row, Change.Origin origin) {
        byte[] value = envelopes.value(row, origin, nextRowSerial());
        addRow(envelopes.key(row), value, null);
    }

    private boolean hasKey(String[] row) {
        return Arrays.stream(key).noneMatch(index -> Change.UNKNOWN.equals(row[index]));
    }

    private static String[] withoutGaps(String[] row) {
        return Arrays.stream(row)
                .map(value -> Change.UNKNOWN.equals(value) ? null : value)
                .toArray(String[]::new);
    }

    private static String unchanged(Change change) {
        return change.unchanged().isEmpty()
                ? null
                : change.unchanged().stream().map(Object::toString).collect(Collectors.joining(" "));
    }

    private boolean keyDiffers(Change change) {
        for (int index : key) {
            if (!change.after()[index].equals(change.before()[index])) {
                return true;
            }
        }
        return false;
    }

    /** A row that is not whole goes in a header, on a tombstone that other consumers take for no row's. */
    private void send(Change change, String unchanged, boolean isPartial) {
        byte[] value = envelopes.value(change, nextRowSerial());
        byte[] recordKey = envelopes.key(change.op() == 'd' ? change.before() : change.after());
        if (isPartial) {
            // As Base64.
            requireRoom(value.length * 4L / 3);
            serial++;
            buffer.add(schema, envelopes.markerKey(), null, new Headers(null, unchanged, value));
        } else {
            addRow(recordKey, value, unchanged);
        }
        if (change.op() == 'd' && recordKey != null) {
            buffer.add(schema, recordKey, null, null);
        }
    }

    private long nextRowSerial() {
        return serial == 0 ? 2 : serial + 1;
    }

    private void requireRoom(long bytes) {
        if (bytes > options.maxChangeBytes()) {
            throw TableFault.tooLarge(options.maxChangeBytes());
        }
    }

    private void addRow(byte[] key, byte[] value, String unchanged) {
        requireRoom(value.length);
        // A topic's first marker goes on its first row, from which a sink can make its table.
        String marker = serial == 0 ? nextMarker("begin") : null;
        serial++;
        buffer.add(
                schema, key, value, marker == null && unchanged == null ? null : new Headers(marker, unchanged, null));
    }
}
