package cdcctl.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import org.apache.flink.avro.shaded.org.apache.avro.io.BinaryDecoder;
import org.apache.flink.avro.shaded.org.apache.avro.io.DecoderFactory;

/** A change event, read by the layout of Python's envelope module. */
record Envelope(Object[] before, Object[] after, int generation, long serial, char op) {
    private static final int PREFIX_BYTES = 5;
    private static final int SOURCE_NAMES = 6;

    /** Null if the bytes are no such event. The loader, which meets them too, sets them aside. */
    static Envelope read(byte[] value, int schemaId, List<String> wires) {
        if (value.length < PREFIX_BYTES
                || value[0] != 0
                || ByteBuffer.wrap(value).getInt(1) != schemaId) {
            return null;
        }
        BinaryDecoder avro = DecoderFactory.get().binaryDecoder(value, PREFIX_BYTES, value.length - PREFIX_BYTES, null);
        try {
            Object[] before = row(avro, wires, value.length);
            Object[] after = row(avro, wires, value.length);
            for (int i = 0; i < SOURCE_NAMES; i++) {
                avro.skipString();
            }
            avro.readLong(); // ts_ms
            avro.skipString(); // snapshot
            optional(avro, "long", 0); // txId
            optional(avro, "long", 0); // lsn
            Envelope envelope = new Envelope(before, after, avro.readInt(), avro.readLong(), (char) bytes(avro, 1)[0]);
            avro.readLong();
            return avro.isEnd() ? envelope : null;
        } catch (IOException | RuntimeException unreadable) {
            return null;
        }
    }

    private static Object[] row(BinaryDecoder avro, List<String> wires, int mostBytes) throws IOException {
        if (avro.readIndex() == 0) {
            return null;
        }
        Object[] values = new Object[wires.size()];
        for (int i = 0; i < values.length; i++) {
            values[i] = optional(avro, wires.get(i), mostBytes);
        }
        return values;
    }

    private static Object optional(BinaryDecoder avro, String wire, int mostBytes) throws IOException {
        if (avro.readIndex() == 0) {
            return null;
        }
        return switch (wire) {
            case "boolean" -> avro.readBoolean();
            case "int", "long" -> avro.readLong();
            case "float" -> avro.readFloat();
            case "double" -> avro.readDouble();
            case "bytes" -> bytes(avro, mostBytes);
            default -> new String(bytes(avro, mostBytes), UTF_8);
        };
    }

    /** A malformed length must not be allocated. */
    private static byte[] bytes(BinaryDecoder avro, int most) throws IOException {
        long length = avro.readLong();
        if (length < 0 || length > most) {
            throw new IOException("impossible length");
        }
        byte[] bytes = new byte[(int) length];
        avro.readFixed(bytes);
        return bytes;
    }
}
