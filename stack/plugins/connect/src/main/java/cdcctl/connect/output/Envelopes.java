package cdcctl.connect.output;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Change;
import cdcctl.connect.model.Signer;
import cdcctl.connect.model.TableFault;
import cdcctl.connect.model.TableSchema;
import io.debezium.connector.postgresql.Module;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.EncoderFactory;

/** Writes keys and values in Confluent's wire format, by the schemas of Python's envelope module. */
final class Envelopes {
    private static final int KEPT_BUFFER_BYTES = 1 << 16;

    private final TableSchema schema;
    private final TableSchema.Column[] columns;
    private final int[] key;
    private final Signer hasher;
    private final byte[] sourceNames;
    private ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    private BinaryEncoder avro = EncoderFactory.get().binaryEncoder(bytes, null);

    Envelopes(TableSchema schema, CaptureConfig options) {
        this.schema = schema;
        this.columns = schema.columns().toArray(TableSchema.Column[]::new);
        this.key = schema.keyIndexes();
        this.hasher = new Signer(options.hashKey());
        this.sourceNames = encode(() -> {
            for (String name : new String[] {
                Module.version(),
                Module.name(),
                options.serverName(),
                options.database(),
                schema.schemaName(),
                schema.name()
            }) {
                avro.writeString(name);
            }
        });
    }

    byte[] key(String[] row) {
        if (key.length == 0 || row == null) {
            return null;
        }
        return encode(() -> {
            writeSchemaId(schema.keySchemaId());
            for (int index : key) {
                writeValue(columns[index], row[index]);
            }
        });
    }

    /** NULL in every column, so that a consumer that takes a marker for a delete finds no row. */
    byte[] markerKey() {
        if (schema.markerKeySchemaId() == 0) {
            return null;
        }
        return encode(() -> {
            writeSchemaId(schema.markerKeySchemaId());
            for (int ignored : key) {
                avro.writeIndex(0);
            }
        });
    }

    byte[] value(Change change, long serial) {
        return encode(() -> {
            writeSchemaId(schema.valueSchemaId());
            writeRow(change.before());
            writeRow(change.after());
            avro.writeFixed(sourceNames);
            avro.writeLong(change.origin().millis());
            avro.writeString(change.op() == 'r' ? "true" : "false");
            writeOptional(change.origin().xid());
            writeOptional(change.origin().lsn());
            avro.writeInt(schema.generation());
            avro.writeLong(serial);
            avro.writeString(String.valueOf(change.op()));
            avro.writeLong(System.currentTimeMillis());
        });
    }

    private void writeSchemaId(int id) throws IOException {
        avro.writeFixed(ByteBuffer.allocate(5).put((byte) 0).putInt(id).array());
    }

    private void writeOptional(Long number) throws IOException {
        avro.writeIndex(number == null ? 0 : 1);
        if (number != null) {
            avro.writeLong(number);
        }
    }

    private void writeRow(String[] row) throws IOException {
        avro.writeIndex(row == null ? 0 : 1);
        for (int i = 0; row != null && i < row.length; i++) {
            if (!columns[i].excluded()) {
                avro.writeIndex(row[i] == null ? 0 : 1);
                if (row[i] != null) {
                    writeValue(columns[i], row[i]);
                }
            }
        }
    }

    private void writeValue(TableSchema.Column column, String text) throws IOException {
        if (text.equals(Change.UNCONVERTIBLE)) {
            throw TableFault.unconvertible(column.name());
        }
        switch (column.wire()) {
            case "boolean" -> avro.writeBoolean(text.equals("t"));
            case "int", "long" -> avro.writeLong(Long.parseLong(text));
            case "float" -> avro.writeFloat(Float.parseFloat(text));
            case "double" -> avro.writeDouble(Double.parseDouble(text));
            case "bytes" -> avro.writeBytes(HexFormat.of().parseHex(text, 2, text.length()));
            default -> avro.writeString(column.hashed() ? hasher.hash(text) : text);
        }
    }

    private interface Writing {
        void run() throws IOException;
    }

    private byte[] encode(Writing writing) {
        try {
            writing.run();
            avro.flush();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        byte[] encoded = bytes.toByteArray();
        bytes.reset();
        if (encoded.length > KEPT_BUFFER_BYTES) {
            bytes = new ByteArrayOutputStream();
            avro = EncoderFactory.get().binaryEncoder(bytes, avro);
        }
        return encoded;
    }
}
