package cdcctl.connect.source;

import cdcctl.connect.model.CaptureConfig;
import io.debezium.connector.postgresql.connection.PostgresConnection;
import io.debezium.jdbc.JdbcConfiguration;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.postgresql.replication.LogSequenceNumber;

/** The standby that copies read, to spare the primary. Its faults hold up the copies, and nothing else. */
public final class Standby implements AutoCloseable {
    private static final long RETRY_MILLIS = 15_000;
    private static final int REPLAY_TRIES = 20;
    private static final String HAS_REPLAYED =
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() > ?::text::pg_lsn END";

    private final JdbcConfiguration config;
    private final CaptureConfig options;
    private final LockWatcher lockWatcher;
    private final SourceConnection connection;
    private long retryAt;
    private SQLException outage;

    Standby(JdbcConfiguration primary, CaptureConfig options) {
        this.config = JdbcConfiguration.adapt(primary.edit()
                .with(JdbcConfiguration.HOSTNAME, options.standbyHost())
                .with(JdbcConfiguration.PORT, options.standbyPort())
                // The stream waits meanwhile.
                .with("loginTimeout", 2)
                .build());
        this.options = options;
        this.lockWatcher = new LockWatcher(new SourceConnection(config, options, null, false));
        this.connection = new SourceConnection(config, options, lockWatcher, false);
    }

    public SourceConnection connection() {
        return connection;
    }

    /** Returns once it shows the commit at this LSN; or false if it is no standby any more. */
    public boolean awaitReplay(long lsn) throws SQLException {
        if (System.currentTimeMillis() < retryAt) {
            throw outage;
        }
        boolean isNew = !connection.isOpen();
        for (int tries = 0; tries < REPLAY_TRIES; tries++) {
            String replayed = connection.value(
                    HAS_REPLAYED, LogSequenceNumber.valueOf(lsn).asString());
            if (replayed == null) {
                return false;
            }
            if (isNew && tries == 0) {
                requireSameHistory();
            }
            if (replayed.equals("t")) {
                return true;
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(2));
        }
        throw new Unready("the standby has yet to replay what the stream has brought");
    }

    /** No SQL function gives a standby's timeline to an ordinary role. */
    private void requireSameHistory() throws SQLException {
        JdbcConfiguration replication = JdbcConfiguration.adapt(config.edit()
                .with("replication", "database")
                .with("preferQueryMode", "simple")
                .with("assumeMinServerVersion", "14")
                .build());
        try (PostgresConnection asker = new PostgresConnection(replication, "cdcctl copy");
                Statement statement = asker.connection().createStatement();
                ResultSet row = statement.executeQuery("IDENTIFY_SYSTEM")) {
            if (!row.next() || !options.identity().equals(row.getString(1) + "/" + row.getString(2))) {
                throw new SQLException("it follows another primary", "08004");
            }
        }
    }

    /** What a read of it is to throw in place of this. */
    public SQLException explain(SQLException error) {
        if (!SourceDatabase.isOutage(error) || connection.gaveWay()) {
            return error;
        }
        connection.close();
        retryAt = System.currentTimeMillis() + RETRY_MILLIS;
        outage = new Unready("the standby cannot be read (SQLSTATE " + error.getSQLState() + ")");
        return outage;
    }

    /** Its message quotes no value, and may be shown. */
    public static final class Unready extends SQLException {
        private static final long serialVersionUID = 1;

        Unready(String why) {
            super(why, SourceDatabase.NOT_YET);
        }
    }

    @Override
    public void close() {
        connection.close();
        lockWatcher.close();
    }
}
