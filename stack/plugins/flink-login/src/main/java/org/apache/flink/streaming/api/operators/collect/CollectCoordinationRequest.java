package org.apache.flink.streaming.api.operators.collect;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import org.apache.flink.core.memory.DataInputView;
import org.apache.flink.core.memory.DataOutputView;
import org.apache.flink.runtime.operators.coordination.CoordinationRequest;

/**
 * Takes the place of Flink's class of this name, to put a password before each request.
 *
 * <p>A TaskManager hands the rows of an interactive SELECT to the JobManager through a plain socket, which Flink's
 * TLS does not cover, and which would answer whoever connects first.
 */
public class CollectCoordinationRequest implements CoordinationRequest {
    private static final long serialVersionUID = 1;
    private static final String PASSWORD_FILE = "secrets/collect-password";

    private final String version;
    private final long offset;

    public CollectCoordinationRequest(String version, long offset) {
        this.version = version;
        this.offset = offset;
    }

    /** Flink hangs up when this throws. */
    public CollectCoordinationRequest(DataInputView socket) throws IOException {
        byte[] expected = password();
        byte[] given = new byte[expected.length];
        socket.readFully(given);
        if (!MessageDigest.isEqual(given, expected)) {
            throw new IOException("A request for a query's rows had a wrong password");
        }
        version = socket.readUTF();
        offset = socket.readLong();
    }

    public void serialize(DataOutputView socket) throws IOException {
        socket.write(password());
        socket.writeUTF(version);
        socket.writeLong(offset);
    }

    public String getVersion() {
        return version;
    }

    public long getOffset() {
        return offset;
    }

    private static byte[] password() throws IOException {
        return Files.readAllBytes(Path.of(PASSWORD_FILE));
    }
}
