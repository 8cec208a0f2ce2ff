package cdcctl.connect;

import io.debezium.connector.postgresql.PostgresConnector;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.connect.connector.Task;

/** Debezium's Postgres connector, with a task that writes whole rows and makes its own copies. */
public final class DebeziumPostgresConnector extends PostgresConnector {
    @Override
    public Class<? extends Task> taskClass() {
        return CaptureTask.class;
    }

    /** Debezium's version and the plugin's build, by which `up` knows a worker's plugin for its own. */
    @Override
    public String version() {
        try (InputStream id = getClass().getResourceAsStream("/META-INF/cdcctl-connect.build")) {
            return super.version() + "-cdcctl-" + new String(id.readAllBytes(), StandardCharsets.UTF_8);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
