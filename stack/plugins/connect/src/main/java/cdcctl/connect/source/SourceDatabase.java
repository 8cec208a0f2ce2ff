package cdcctl.connect.source;

import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Command;
import cdcctl.connect.model.Json;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.TableSchema;
import io.debezium.jdbc.JdbcConfiguration;
import java.sql.SQLException;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import org.postgresql.replication.LogSequenceNumber;

/** Ordinary reads of the source, for what the stream does not carry. */
public final class SourceDatabase implements AutoCloseable {
    public static final String NOT_YET = "55P03";
    public static final String REPLACED = "42P01";
    private static final int MOST_UNCHECKED_TRANSACTIONS = 64;
    private static final int VISIBILITY_TRIES = 40;
    private static final String COLUMNS = """
            SELECT count(*) FROM pg_attribute
            JOIN json_to_recordset(?::json) AS c (number int, name name, type_oid oid)
              ON (attnum, attname, atttypid) = (number, name, type_oid)
            WHERE attrelid = ?::oid""";

    private static final String RENAMED =
            "SELECT count(*) FROM json_to_recordset(?::json) AS p (oid oid, sql_name text) "
                    + "WHERE sql_name::regclass <> oid";
    private static final String REWRITTEN =
            "SELECT count(*) FROM pg_class WHERE oid = ANY (?::text::oid[]) AND relfilenode <> pg_relation_filenode(oid)";

    // Beside a snapshot, a place in the log that lies past every commit that it sees.
    private static final String SNAPSHOT = "SELECT concat(pg_current_snapshot(), ' ', pg_current_wal_insert_lsn())";
    private static final String RECEIVED = "SELECT CASE WHEN pg_is_in_recovery() "
            + "THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) END";

    private final JdbcConfiguration config;
    private final CaptureConfig options;
    private final LockWatcher lockWatcher;
    private final SourceConnection shared;
    // A commit reaches the stream a moment before snapshots see it, or much longer with a synchronous standby.
    private final Set<Long> unseen = new LinkedHashSet<>();
    private final Standby standby;
    private long readLsn;

    public SourceDatabase(JdbcConfiguration config, CaptureConfig options) {
        this.config = config;
        this.options = options;
        this.lockWatcher = new LockWatcher(new SourceConnection(config, options, null, true));
        this.shared = open();
        this.standby = options.standbyHost() == null ? null : new Standby(config, options);
    }

    /** Null unless the user has named one. */
    public Standby standby() {
        return standby;
    }

    /** Reads run ahead of the stream, as far as this. A new primary must have the log up to it. */
    public long readLsn() {
        return readLsn;
    }

    /** Whether the last read was ended for someone who waited. */
    public boolean gaveWay() {
        return shared.gaveWay() || standby != null && standby.connection().gaveWay();
    }

    /** After a fault. The next read connects again. */
    public void abandonRead() {
        shared.close();
        if (standby != null) {
            standby.connection().close();
        }
    }

    /** For work that is over within one poll. */
    public SourceConnection shared() {
        return shared;
    }

    public SourceConnection open() {
        return new SourceConnection(config, options, lockWatcher, true);
    }

    public void streamed(long xid) {
        unseen.add(xid);
    }

    /** The streamed transactions that no snapshot has seen yet. */
    public Collection<Long> unseen() throws SQLException {
        if (unseen.size() > MOST_UNCHECKED_TRANSACTIONS) {
            seesAllStreamed();
        }
        return unseen;
    }

    /** Whether any read from now on sees every transaction that the stream has brought so far. */
    public boolean seesAllStreamed() throws SQLException {
        unseen.removeIf(Snapshot.parse(shared.value("SELECT pg_current_snapshot()"))::sees);
        return unseen.isEmpty();
    }

    /** Starts a read of the parts that sees every transaction that the stream has brought so far. */
    public Snapshot begin(SourceConnection connection, TableSchema schema, List<TableSchema.Part> parts)
            throws SQLException {
        for (int tries = 0; tries < VISIBILITY_TRIES; tries++) {
            lock(connection, schema, parts);
            String[] taken = connection.value(SNAPSHOT).split(" ");
            Snapshot snapshot = Snapshot.parse(taken[0]);
            unseen.removeIf(snapshot::sees);
            if (unseen.isEmpty() && !(schema.columnGrants() && wereRewritten(connection, parts))) {
                accept(connection, schema, parts, taken[1]);
                return snapshot;
            }
            connection.end();
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(2));
        }
        throw new SQLException("a streamed transaction is not visible yet", NOT_YET);
    }

    /** Starts a read of the parts that sees all that the standby has replayed. */
    public void beginOnStandby(TableSchema schema, List<TableSchema.Part> parts) throws SQLException {
        SourceConnection connection = standby.connection();
        lock(connection, schema, parts);
        String received = connection.value(RECEIVED);
        if (received == null || schema.columnGrants() && wereRewritten(connection, parts)) {
            throw new SQLException("the standby was promoted, or the table rewritten", NOT_YET);
        }
        accept(connection, schema, parts, received);
    }

    /** The lock comes before the snapshot, since TRUNCATE and rewrites do not honour snapshots. */
    private static void lock(SourceConnection connection, TableSchema schema, List<TableSchema.Part> parts)
            throws SQLException {
        String lock = schema.columnGrants() ? "; SELECT FROM ONLY %s LIMIT 0" : "; LOCK ONLY %s IN ACCESS SHARE MODE";
        String locks =
                parts.stream().map(part -> lock.formatted(part.sqlName())).collect(Collectors.joining());
        connection.begin("SET LOCAL lock_timeout = '250ms'; SET LOCAL search_path = " + schema.searchPath() + locks);
    }

    private void accept(SourceConnection connection, TableSchema schema, List<TableSchema.Part> parts, String lsn)
            throws SQLException {
        checkNames(connection, schema, parts);
        readLsn = Math.max(readLsn, LogSequenceNumber.valueOf(lsn).asLong());
    }

    /** Since the snapshot. A role that may not use LOCK gets its snapshot first. */
    private static boolean wereRewritten(SourceConnection connection, List<TableSchema.Part> parts)
            throws SQLException {
        String oids = parts.stream().map(part -> Long.toString(part.oid())).collect(Collectors.joining(",", "{", "}"));
        return !connection.value(REWRITTEN, oids).equals("0");
    }

    /** Reads go by names, which must still mean what the schema says. */
    private static void checkNames(SourceConnection connection, TableSchema schema, List<TableSchema.Part> parts)
            throws SQLException {
        if (!connection.value(RENAMED, Json.write(parts)).equals("0")) {
            throw new SQLException("a name of " + schema.name() + " is now another table's", REPLACED);
        }
        List<TableSchema.Name> read = schema.columns().stream()
                .filter(schema::needs)
                .map(TableSchema.Column::named)
                .toList();
        if (Integer.parseInt(connection.value(COLUMNS, Json.write(read), Long.toString(schema.oid()))) != read.size()) {
            throw new SQLException("a column of " + schema.name() + " was altered", REPLACED);
        }
    }

    public long confirmedLsn(String slot, long alreadyRead) throws SQLException {
        String lsn = shared.value(
                "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = ? AND wal_status <> 'lost' "
                        + "AND pg_current_wal_lsn() >= ?::text::pg_lsn",
                slot,
                LogSequenceNumber.valueOf(alreadyRead).asString());
        if (lsn == null) {
            throw new SQLException("slot " + slot + " is missing or invalidated, or the source went back in time");
        }
        return LogSequenceNumber.valueOf(lsn).asLong();
    }

    /** Every commit that a read has seen so far lies before it. A commit of our own follows, to reach it soon. */
    public long presentLsn() throws SQLException {
        String lsn = shared.value("SELECT pg_logical_emit_message(true, ?::text, '')", Command.PREFIX);
        return LogSequenceNumber.valueOf(lsn).asLong();
    }

    public void send(String message) throws SQLException {
        shared.value("SELECT pg_logical_emit_message(true, ?::text, ?::text)", Command.PREFIX, message);
    }

    /** Whether the fault is the connection's or the server's, and so no one table's. */
    public static boolean isOutage(SQLException error) {
        String state = error.getSQLState();
        return state == null
                || state.startsWith("08")
                || state.startsWith("57P")
                || state.startsWith("28")
                || state.equals("53300");
    }

    @Override
    public void close() {
        shared.close();
        lockWatcher.close();
        if (standby != null) {
            standby.close();
        }
    }
}
