package cdcctl.connect.source;

import cdcctl.connect.model.CaptureConfig;
import io.debezium.connector.postgresql.connection.PostgresConnection;
import io.debezium.jdbc.JdbcConfiguration;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.concurrent.Future;
import org.postgresql.PGConnection;

/** One ordinary connection to the source, opened at its first use. */
public final class SourceConnection implements AutoCloseable {
    // After login, since the driver overrides some of the options given there. Older servers lack some names.
    private static final String SETTINGS = """
            SELECT count(pg_catalog.set_config(key, value, false)) FROM pg_catalog.json_each_text(?::pg_catalog.json)
            WHERE pg_catalog.current_setting(key, true) IS NOT NULL""";

    private static final String IDENTITY = """
            SELECT CASE WHEN NOT pg_is_in_recovery() THEN concat(system_identifier, '/',
                ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int) END FROM pg_control_system()""";

    private final JdbcConfiguration config;
    private final boolean toPrimary;
    private final CaptureConfig options;
    private final LockWatcher lockWatcher;
    private PostgresConnection debezium;
    private String pid;
    private Future<?> watching;
    private volatile boolean gaveWay;

    SourceConnection(JdbcConfiguration config, CaptureConfig options, LockWatcher lockWatcher, boolean toPrimary) {
        this.toPrimary = toPrimary;
        this.config = config;
        this.options = options;
        this.lockWatcher = lockWatcher;
    }

    /** A value's text depends on these, and must be the same on every connection. */
    public static void applySettings(Connection jdbc, CaptureConfig options) throws SQLException {
        try (PreparedStatement statement = jdbc.prepareStatement(SETTINGS)) {
            statement.setString(1, options.sessionSettings());
            statement.execute();
        }
    }

    /** A name may move to another server, which is not read before the keeper has proven that it has lost nothing. */
    public static void requireProvenPrimary(Connection jdbc, CaptureConfig options) throws SQLException {
        try (Statement statement = jdbc.createStatement();
                ResultSet row = statement.executeQuery(IDENTITY)) {
            // An earlier release's config names none.
            if (options.identity() != null && !(row.next() && options.identity().equals(row.getString(1)))) {
                throw new SQLException("another server answers at the source's address", "08004");
            }
        }
    }

    boolean isOpen() {
        return debezium != null && !gaveWay;
    }

    private Connection jdbc() throws SQLException {
        if (gaveWay && watching == null) {
            close();
        }
        if (debezium == null) {
            debezium = new PostgresConnection(config, "cdcctl copy");
            try {
                applySettings(debezium.connection(), options);
                if (toPrimary) {
                    requireProvenPrimary(debezium.connection(), options);
                }
            } catch (SQLException e) {
                close();
                throw e;
            }
            pid = value("SELECT pg_backend_pid()");
        }
        // Debezium would connect again in the middle of a transaction.
        if (!debezium.isConnected()) {
            throw new SQLException("the connection was closed", "08003");
        }
        return debezium.connection();
    }

    /** Starts a transaction that only reads, and that is ended as soon as someone waits for it. */
    public void begin(String firstStatements) throws SQLException {
        jdbc();
        watching = lockWatcher.watch(pid, () -> gaveWay = true);
        execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; " + firstStatements);
    }

    /** Whether it was ended for someone who waited. Until it is closed, its errors then mean only that. */
    public boolean gaveWay() {
        return gaveWay;
    }

    public void end() throws SQLException {
        if (watching != null) {
            execute("ROLLBACK");
            stopWatching();
        }
    }

    private void stopWatching() {
        if (watching != null) {
            watching.cancel(false);
            watching = null;
        }
    }

    public String literal(String text) throws SQLException {
        return "'" + jdbc().unwrap(PGConnection.class).escapeLiteral(text) + "'";
    }

    public CopyTextReader copy(String select) throws SQLException {
        var api = jdbc().unwrap(PGConnection.class).getCopyAPI();
        return new CopyTextReader(
                api.copyOut("COPY (" + select + ") TO STDOUT")::readFromCopy, options.maxChangeBytes());
    }

    private void execute(String sql) throws SQLException {
        try (Statement statement = jdbc().createStatement()) {
            statement.setEscapeProcessing(false);
            statement.execute(sql);
        }
    }

    /** The first column of the first row, or null. */
    public String value(String sql, String... arguments) throws SQLException {
        try (PreparedStatement statement = jdbc().prepareStatement(sql)) {
            for (int i = 0; i < arguments.length; i++) {
                statement.setString(i + 1, arguments[i]);
            }
            try (ResultSet rows = statement.executeQuery()) {
                return rows.next() ? rows.getString(1) : null;
            }
        }
    }

    /** Also the way to give up a COPY halfway. The next use connects again. */
    @Override
    public void close() {
        stopWatching();
        gaveWay = false;
        if (debezium != null) {
            debezium.close();
            debezium = null;
        }
    }
}
