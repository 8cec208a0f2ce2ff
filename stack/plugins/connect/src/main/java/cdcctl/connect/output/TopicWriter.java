package cdcctl.connect.output;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Change;
import cdcctl.connect.model.Json;
import cdcctl.connect.model.TableFault;
import cdcctl.connect.model.TableSchema;
import com.fasterxml.jackson.databind.util.RawValue;
import java.util.Map;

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
            buffer.add(schema, null, envelopes.value(truncate, serial), marker);
        } else {
            buffer.add(schema, envelopes.markerKey(), null, nextMarker("begin"));
        }
    }

    /** To other consumers, a tombstone. */
    public void mark(String type) {
        if (serial == 0) {
            buffer.add(schema, envelopes.markerKey(), null, nextMarker("begin"));
        }
        buffer.add(schema, envelopes.markerKey(), null, nextMarker(type));
    }

    private String nextMarker(String type) {
        return Json.write(Map.of("type", type, "serial", ++serial, "shape", new RawValue(schema.json())));
    }

    public void write(Change change) {
        boolean gone = change.lacksValues();
        boolean repair = change.op() == 'r' && change.before() != null;
        // A repaired key may be equal to the source's, and yet be spelt otherwise.
        boolean moved = (repair || change.op() == 'u') && change.before() != null && keyDiffers(change);
        if (moved) {
            send(new Change('d', change.before(), null, change.origin()));
        }
        if (!gone) {
            send(moved || repair ? new Change(repair ? 'r' : 'c', null, change.after(), change.origin()) : change);
        }
    }

    private boolean keyDiffers(Change change) {
        for (int index : key) {
            if (!change.after()[index].equals(change.before()[index])) {
                return true;
            }
        }
        return false;
    }

    private void send(Change change) {
        byte[] value = envelopes.value(change, serial == 0 ? 2 : serial + 1);
        if (value.length > options.maxChangeBytes()) {
            throw TableFault.tooLarge(options.maxChangeBytes());
        }
        byte[] recordKey = envelopes.key(change.op() == 'd' ? change.before() : change.after());
        // A topic's first marker goes on its first row, from which a sink can make its table.
        String marker = serial == 0 ? nextMarker("begin") : null;
        serial++;
        buffer.add(schema, recordKey, value, marker);
        if (change.op() == 'd' && recordKey != null) {
            buffer.add(schema, recordKey, null, null);
        }
    }
}
