package cdcctl.connect.output;

import static java.nio.charset.StandardCharsets.UTF_8;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Change;
import cdcctl.connect.model.Signer;
import cdcctl.connect.model.TableFault;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.source.CopiedRow;
import io.debezium.connector.postgresql.Module;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import java.util.List;

/** Writes keys and values in Confluent's wire format, by the schemas of Python's envelope module. */
final class Envelopes {
    private enum Encoding {
        NONE,
        BOOLEAN,
        INTEGER,
        FLOAT,
        DOUBLE,
        BYTES,
        HASH,
        STRING
    }

    private final TableSchema schema;
    private final Encoding[] encodings;
    private final int[] key;
    private final Signer hasher;
    private final AvroBuffer avro = new AvroBuffer();
    private final byte[] keyPrefix;
    private final byte[] valuePrefix;
    private final byte[] sourceNames;
    // A copy's rows share their origin, and so the bytes before and after each one's serial.
    private Change.Origin origin;
    private char op;
    private byte[] beforeSerial;
    private byte[] afterSerial;

    Envelopes(TableSchema schema, CaptureConfig options) {
        this.schema = schema;
        this.encodings = schema.columns().stream().map(Envelopes::encoding).toArray(Encoding[]::new);
        this.key = schema.keyIndexes();
        this.hasher = new Signer(options.hashKey());
        this.keyPrefix = prefix(schema.keySchemaId());
        this.valuePrefix = prefix(schema.valueSchemaId());
        List.of(
                        Module.version(),
                        Module.name(),
                        options.serverName(),
                        options.database(),
                        schema.schemaName(),
                        schema.name())
                .forEach(this::writeString);
        this.sourceNames = avro.take();
    }

    private static Encoding encoding(TableSchema.Column column) {
        return switch (column.excluded() ? "none" : column.wire()) {
            case "none" -> Encoding.NONE;
            case "boolean" -> Encoding.BOOLEAN;
            case "int", "long" -> Encoding.INTEGER;
            case "float" -> Encoding.FLOAT;
            case "double" -> Encoding.DOUBLE;
            case "bytes" -> Encoding.BYTES;
            default -> column.hashed() ? Encoding.HASH : Encoding.STRING;
        };
    }

    private static byte[] prefix(int schemaId) {
        return ByteBuffer.allocate(5).put((byte) 0).putInt(schemaId).array();
    }

    byte[] key(String[] row) {
        if (key.length == 0 || row == null) {
            return null;
        }
        avro.writeFixed(keyPrefix);
        for (int index : key) {
            writeValue(index, row[index]);
        }
        return avro.take();
    }

    byte[] key(CopiedRow row) {
        if (key.length == 0) {
            return null;
        }
        avro.writeFixed(keyPrefix);
        for (int index : key) {
            writeValue(index, row);
        }
        return avro.take();
    }

    /** NULL in every column, so that a consumer that takes a marker for a delete finds no row. */
    byte[] markerKey() {
        if (schema.markerKeySchemaId() == 0) {
            return null;
        }
        avro.writeFixed(prefix(schema.markerKeySchemaId()));
        for (int ignored : key) {
            avro.writeLong(0);
        }
        return avro.take();
    }

    byte[] value(Change change, long serial) {
        describe(change.origin(), change.op());
        avro.writeFixed(valuePrefix);
        writeRow(change.before());
        writeRow(change.after());
        return finish(serial);
    }

    byte[] value(CopiedRow row, Change.Origin read, long serial) {
        describe(read, 'r');
        avro.writeFixed(valuePrefix);
        writeRow(null);
        avro.writeLong(1);
        for (int i = 0; i < encodings.length; i++) {
            if (encodings[i] != Encoding.NONE) {
                avro.writeLong(row.isNull(i) ? 0 : 1);
                if (!row.isNull(i)) {
                    writeValue(i, row);
                }
            }
        }
        return finish(serial);
    }

    private byte[] finish(long serial) {
        avro.writeFixed(beforeSerial);
        avro.writeLong(serial);
        avro.writeFixed(afterSerial);
        return avro.take();
    }

    private void describe(Change.Origin next, char nextOp) {
        if (next == origin && nextOp == op) {
            return;
        }
        origin = next;
        op = nextOp;
        avro.writeFixed(sourceNames);
        avro.writeLong(origin.millis());
        writeString(op == 'r' ? "true" : "false");
        writeOptional(origin.xid());
        writeOptional(origin.lsn());
        avro.writeLong(schema.generation());
        beforeSerial = avro.take();
        writeString(String.valueOf(op));
        avro.writeLong(System.currentTimeMillis());
        afterSerial = avro.take();
    }

    private void writeString(String text) {
        avro.writeBytes(text.getBytes(UTF_8));
    }

    private void writeOptional(Long number) {
        avro.writeLong(number == null ? 0 : 1);
        if (number != null) {
            avro.writeLong(number);
        }
    }

    private void writeRow(String[] row) {
        avro.writeLong(row == null ? 0 : 1);
        for (int i = 0; row != null && i < row.length; i++) {
            if (encodings[i] != Encoding.NONE) {
                avro.writeLong(row[i] == null ? 0 : 1);
                if (row[i] != null) {
                    writeValue(i, row[i]);
                }
            }
        }
    }

    private void writeValue(int index, CopiedRow row) {
        if (encodings[index] == Encoding.INTEGER) {
            avro.writeLong(row.integer(index));
        } else if (encodings[index] == Encoding.STRING && row.isAscii(index)) {
            avro.writeBytes(row.bytes(), row.start(index), row.end(index));
        } else {
            writeValue(index, row.text(index));
        }
    }

    private void writeValue(int index, String text) {
        if (text.equals(Change.UNCONVERTIBLE)) {
            throw TableFault.unconvertible(schema.columns().get(index).name());
        }
        switch (encodings[index]) {
            case BOOLEAN -> avro.writeBoolean(text.equals("t"));
            case INTEGER -> avro.writeLong(Long.parseLong(text));
            case FLOAT -> avro.writeFloat(Float.parseFloat(text));
            case DOUBLE -> avro.writeDouble(Double.parseDouble(text));
            case BYTES -> avro.writeBytes(HexFormat.of().parseHex(text, 2, text.length()));
            case HASH -> writeString(hasher.hash(text));
            case STRING -> writeString(text);
            case NONE -> throw new IllegalStateException("an excluded column is in the key");
        }
    }
}
