package cdcctl.connect;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.output.OffsetStore;
import cdcctl.connect.source.SourceDatabase;
import cdcctl.connect.stream.PinnedField;
import cdcctl.connect.stream.TransactionBatcher;
import cdcctl.connect.stream.WaitingConnection;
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
 * Debezium's task, with an EventDispatcher between its queue and Connect. Each poll is one Kafka transaction
 * that holds the EventDispatcher's state too, so a restart goes on from exactly where the topics end.
 */
public sealed class CaptureTask extends PostgresConnectorTask permits MendingTask {
    private static final long FLUSH_EVERY_MILLIS = 1000;
    private static final long IDLE_POLL_MILLIS = 1000;

    private CaptureConfig options;
    private SourceDatabase source;
    private EventDispatcher dispatcher;
    private TransactionBatcher batcher;
    private volatile long durableLsn;
    private long flushedAt;

    @Override
    public ChangeEventSourceCoordinator<PostgresPartition, PostgresOffsetContext> start(Configuration config) {
        release();
        options = CaptureConfig.of(config);
        source = new SourceDatabase(new PostgresConnectorConfig(config).getJdbcConfig(), options);
        try {
            dispatcher = new EventDispatcher(
                    options, source, new OffsetStore(options.epoch(), context.offsetStorageReader()));
        } catch (SQLException e) {
            throw new RetriableException("Cannot read the replication slot: " + e.getMessage(), e);
        }
        durableLsn = dispatcher.startLsn();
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
        batcher = new TransactionBatcher(decoder.get(), schema, options);
        decoder.set(batcher);
        return new WaitingConnection(connection, batcher, options);
    }

    @Override
    public List<SourceRecord> doPoll() throws InterruptedException {
        if (dispatcher.wantsEvents()) {
            if (dispatcher.isIdle()) {
                // Debezium's queue spins for the last millisecond of each poll.
                batcher.awaitTicket(IDLE_POLL_MILLIS);
                Thread.sleep(dispatcher.gatherMillis());
            }
            super.doPoll().forEach(record -> dispatcher.accept(batcher.redeem(record)));
        }
        try {
            return dispatcher.step();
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
        if (record.sourceOffset().get(OffsetStore.REPLAY_LSN) instanceof Long lsn) {
            durableLsn = lsn;
        }
    }

    /** Lets the slot release what Kafka has committed, and no change that is still held. */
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
        if (dispatcher != null) {
            dispatcher.close();
        }
        if (source != null) {
            source.close();
        }
    }
}
