package cdcctl.connect.output;

import java.util.Arrays;
import org.apache.avro.io.BinaryData;

/** Avro's binary encoding of one record at a time. Avro's own encoder would copy each record twice more. */
final class AvroBuffer {
    private static final int KEPT_BYTES = 1 << 16;
    private static final int LONGEST_NUMBER = 10;

    private byte[] bytes = new byte[256];
    private int size;

    private void makeRoom(int more) {
        if (more > bytes.length - size) {
            bytes = Arrays.copyOf(bytes, Math.max(2 * bytes.length, size + more));
        }
    }

    /** Also an int, and the branch of a union. */
    void writeLong(long value) {
        makeRoom(LONGEST_NUMBER);
        size += BinaryData.encodeLong(value, bytes, size);
    }

    void writeBoolean(boolean value) {
        makeRoom(1);
        size += BinaryData.encodeBoolean(value, bytes, size);
    }

    void writeFloat(float value) {
        makeRoom(Float.BYTES);
        size += BinaryData.encodeFloat(value, bytes, size);
    }

    void writeDouble(double value) {
        makeRoom(Double.BYTES);
        size += BinaryData.encodeDouble(value, bytes, size);
    }

    /** Also a string, as UTF-8. */
    void writeBytes(byte[] value) {
        writeBytes(value, 0, value.length);
    }

    void writeBytes(byte[] from, int start, int end) {
        writeLong(end - start);
        writeFixed(from, start, end);
    }

    void writeFixed(byte[] value) {
        writeFixed(value, 0, value.length);
    }

    private void writeFixed(byte[] from, int start, int end) {
        makeRoom(end - start);
        System.arraycopy(from, start, bytes, size, end - start);
        size += end - start;
    }

    /** All that was written since the last time. */
    byte[] take() {
        byte[] taken = Arrays.copyOf(bytes, size);
        bytes = bytes.length > KEPT_BYTES ? new byte[256] : bytes;
        size = 0;
        return taken;
    }
}
