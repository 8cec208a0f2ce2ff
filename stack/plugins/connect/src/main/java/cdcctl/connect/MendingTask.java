package cdcctl.connect;

import io.debezium.config.Configuration;
import io.debezium.connector.postgresql.PostgresConnectorConfig;
import io.debezium.connector.postgresql.PostgresConnectorTask;
import io.debezium.connector.postgresql.PostgresOffsetContext;
import io.debezium.connector.postgresql.PostgresPartition;
import io.debezium.connector.postgresql.PostgresSchema;
import io.debezium.connector.postgresql.connection.MessageDecoder;
import io.debezium.connector.postgresql.connection.PostgresConnection;
import io.debezium.connector.postgresql.connection.PostgresReplicationConnection;
import io.debezium.connector.postgresql.connection.ReplicationConnection;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import io.debezium.pipeline.spi.OffsetContext;
import io.debezium.pipeline.spi.Offsets;
import io.debezium.pipeline.spi.Partition;
import java.sql.SQLException;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.connect.errors.RetriableException;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Debezium's task, with a Router between its queue and Connect. Each poll is one Kafka transaction
 * that holds the Router's state too, so a restart goes on from exactly where the topics end.
 */
public final class MendingTask extends PostgresConnectorTask {
    private static final long FLUSH_EVERY_MILLIS = 1000;
    private static final long IDLE_POLL_MILLIS = 1000;

    private Options options;
    private Source source;
    private Router router;
    private Bundler bundler;
    private volatile long durableLsn;
    private long flushedAt;

    @Override
    public ChangeEventSourceCoordinator<PostgresPartition, PostgresOffsetContext> start(Configuration config) {
        release();
        options = Options.of(config);
        source = new Source(new PostgresConnectorConfig(config).getJdbcConfig(), options);
        try {
            router = new Router(options, source, new Checkpoints(options, context.offsetStorageReader()));
        } catch (SQLException e) {
            throw new RetriableException("Cannot read the replication slot: " + e.getMessage(), e);
        }
        durableLsn = router.lsn();
        return super.start(config);
    }

    @Override
    protected Offsets<PostgresPartition, PostgresOffsetContext> getPreviousOffsets(
            Partition.Provider<PostgresPartition> partitions, OffsetContext.Loader<PostgresOffsetContext> loader) {
        return Offsets.of(partitions.getPartitions().iterator().next(), loader.load(durableOffset()));
    }

    private Map<String, Long> durableOffset() {
        return Map.of("lsn", durableLsn, PostgresOffsetContext.LAST_COMMIT_LSN_KEY, durableLsn);
    }

    @Override
    protected ReplicationConnection buildReplicationConnection(
            PostgresConnection jdbc, PostgresSchema schema, PostgresConnectorConfig config) throws SQLException {
        var connection = (PostgresReplicationConnection) super.buildReplicationConnection(jdbc, schema, config);
        var decoder =
                new PinnedField<MessageDecoder>(PostgresReplicationConnection.class, "messageDecoder", connection);
        bundler = new Bundler(decoder.get(), schema, options);
        decoder.set(bundler);
        return new WaitingConnection(connection, options);
    }

    @Override
    public List<SourceRecord> doPoll() throws InterruptedException {
        if (router.wantsEvents()) {
            if (router.isIdle()) {
                // Debezium's queue spins for the last millisecond of each poll.
                bundler.awaitTicket(IDLE_POLL_MILLIS);
            }
            router.accept(super.doPoll().stream()
                    .map(record -> Event.of(record, bundler))
                    .toList());
        }
        try {
            return router.step();
        } catch (SQLException e) {
            // Nothing of this poll was sent, so the restart loses nothing.
            throw new RetriableException("Lost the connection to the source: " + e.getMessage(), e);
        }
    }

    /** Debezium looks for its envelope's schema, which records that are already bytes do not have. */
    @Override
    protected boolean containsChangeDataMessages(List<SourceRecord> records) {
        return records != null && !records.isEmpty();
    }

    @Override
    public void commitRecord(SourceRecord record, RecordMetadata metadata) {
        if (record.sourceOffset().get(Checkpoints.LSN) instanceof Long lsn) {
            durableLsn = lsn;
        }
    }

    /** Lets the slot release what Kafka has committed, and no more. */
    @Override
    public void performCommit() {
        var running = coordinator;
        long now = System.currentTimeMillis();
        if (running != null && Math.abs(now - flushedAt) >= FLUSH_EVERY_MILLIS) {
            flushedAt = now;
            running.commitOffset(Map.of(), durableOffset());
        }
    }

    @Override
    protected void doStop() {
        release();
        super.doStop();
    }

    private void release() {
        if (router != null) {
            router.close();
        }
        if (source != null) {
            source.close();
        }
    }
}
