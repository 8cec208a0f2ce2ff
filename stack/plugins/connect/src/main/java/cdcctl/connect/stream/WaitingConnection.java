package cdcctl.connect.stream;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.source.SourceConnection;
import io.debezium.connector.postgresql.connection.Lsn;
import io.debezium.connector.postgresql.connection.PostgresReplicationConnection;
import io.debezium.connector.postgresql.connection.ReplicationConnection;
import io.debezium.connector.postgresql.connection.ReplicationStream;
import io.debezium.connector.postgresql.connection.WalPositionLocator;
import io.debezium.connector.postgresql.spi.SlotCreationResult;
import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutorService;
import org.apache.kafka.connect.errors.ConnectException;
import org.postgresql.core.BaseConnection;
import org.postgresql.core.PGStream;
import org.postgresql.core.QueryExecutorBase;
import org.postgresql.util.PSQLException;
import org.postgresql.util.ServerErrorMessage;

/** Debezium's replication connection, whose reader sleeps until bytes arrive instead of asking 200 times a second. */
public record WaitingConnection(
        PostgresReplicationConnection debezium, TransactionBatcher batcher, CaptureConfig options)
        implements ReplicationConnection {
    // Between two waits, Debezium sends its heartbeats and sees whether it is to stop.
    private static final int WAIT_MILLIS = 400;

    @Override
    public ReplicationStream startStreaming(WalPositionLocator locator) throws SQLException, InterruptedException {
        return startStreaming(null, locator);
    }

    @Override
    public ReplicationStream startStreaming(Lsn from, WalPositionLocator locator)
            throws SQLException, InterruptedException {
        debezium.initConnection();
        Connection jdbc = debezium.connection(false);
        SourceConnection.applySettings(jdbc, options);
        SourceConnection.requireProvenPrimary(jdbc, options);
        try (Statement statement = jdbc.createStatement()) {
            // ServerEncoding converts instead. To Postgres, this name means no conversion.
            statement.execute("SET client_encoding = SQL_ASCII");
        }
        return waiting(debezium.startStreaming(from, locator));
    }

    private ReplicationStream waiting(ReplicationStream stream) throws SQLException {
        var executor = debezium.connection(false).unwrap(BaseConnection.class).getQueryExecutor();
        return new Stream(
                stream, batcher, new PinnedField<PGStream>(QueryExecutorBase.class, "pgStream", executor).get());
    }

    @Override
    public Optional<SlotCreationResult> createReplicationSlot() throws SQLException {
        return debezium.createReplicationSlot();
    }

    @Override
    public void initConnection() throws SQLException, InterruptedException {
        debezium.initConnection();
    }

    @Override
    public boolean isConnected() throws SQLException {
        return debezium.isConnected();
    }

    @Override
    public void reconnect() throws SQLException {
        debezium.reconnect();
    }

    @Override
    public void close() {
        debezium.close();
    }

    private record Stream(ReplicationStream debezium, TransactionBatcher batcher, PGStream socket)
            implements ReplicationStream {
        @Override
        public boolean readPending(ReplicationMessageProcessor processor) throws SQLException, InterruptedException {
            try {
                if (debezium.readPending(processor)) {
                    return true;
                }
                batcher.send(processor);
                awaitBytes();
                return debezium.readPending(processor);
            } catch (PSQLException e) {
                if (recursForEver(e.getServerErrorMessage())) {
                    // Without its cause, for which Debezium would try again. The keeper knows these words.
                    String why = e.getServerErrorMessage().getMessage();
                    throw new ConnectException("Postgres cannot send a change: " + why);
                }
                throw e;
            }
        }

        /** As for a row whose text would pass 1 GB: an internal error, or a limit, inside pgoutput. */
        private static boolean recursForEver(ServerErrorMessage error) {
            return error != null
                    && error.getWhere() != null
                    && error.getWhere().contains("pgoutput")
                    && Set.of("XX000", "54000").contains(error.getSQLState());
        }

        /** The driver's own blocking read would hold the lock that moving the slot needs. No other thread reads. */
        private void awaitBytes() {
            try {
                int usual = socket.getNetworkTimeout();
                socket.setNetworkTimeout(WAIT_MILLIS);
                try {
                    socket.peekChar();
                } finally {
                    socket.setNetworkTimeout(usual);
                }
            } catch (IOException nothingCame) {
                // If the connection is broken, the driver finds that out for itself.
            }
        }

        @Override
        public void read(ReplicationMessageProcessor processor) throws SQLException, InterruptedException {
            debezium.read(processor);
        }

        @Override
        public void flushLsn(Lsn lsn) throws SQLException {
            debezium.flushLsn(lsn);
        }

        @Override
        public Lsn lastReceivedLsn() {
            return debezium.lastReceivedLsn();
        }

        @Override
        public Lsn startLsn() {
            return debezium.startLsn();
        }

        @Override
        public void startKeepAlive(ExecutorService service) {
            debezium.startKeepAlive(service);
        }

        @Override
        public void stopKeepAlive() {
            debezium.stopKeepAlive();
        }

        @Override
        public void close() throws Exception {
            debezium.close();
        }
    }
}
