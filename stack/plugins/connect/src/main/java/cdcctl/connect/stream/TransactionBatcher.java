package cdcctl.connect.stream;

import static java.nio.charset.StandardCharsets.UTF_8;

import cdcctl.connect.model.CaptureConfig;
import io.debezium.connector.postgresql.PgOid;
import io.debezium.connector.postgresql.PostgresSchema;
import io.debezium.connector.postgresql.TypeRegistry;
import io.debezium.connector.postgresql.connection.Lsn;
import io.debezium.connector.postgresql.connection.MessageDecoder;
import io.debezium.connector.postgresql.connection.ReplicationStream.ReplicationMessageProcessor;
import io.debezium.connector.postgresql.connection.WalPositionLocator;
import io.debezium.relational.Column;
import io.debezium.relational.Table;
import io.debezium.relational.TableId;
import java.nio.ByteBuffer;
import java.sql.SQLException;
import java.sql.Types;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.postgresql.replication.fluent.logical.ChainedLogicalStreamBuilder;

/**
 * Stands in front of Debezium's pgoutput decoder, and gathers messages in batches, of many transactions or of part of one.
 * For each batch, Debezium sees a begin and a ticket: one row of `cdcctl.bundles`. It then parses no value and no name,
 * so it can neither bend nor refuse one, and pays nothing by the row or by the transaction.
 */
public final class TransactionBatcher implements MessageDecoder {
    private static final int TICKETS_OID = 0;
    private static final int BATCH_BYTES = 256 << 10;
    private static final int QUEUE_BYTES = 6 << 20;
    private static final long BATCH_NANOS = 10_000_000;
    // Others' transactions are passed on only to let the slot move.
    private static final long EMPTY_EVERY_NANOS = 5_000_000_000L;

    private record Batch(List<PgOutputMessage> messages, int room) {}

    private final MessageDecoder debezium;
    private final PostgresSchema schema;
    private final CaptureConfig options;
    private final Map<String, Batch> byTicket = new ConcurrentHashMap<>();
    // Debezium's queue counts tickets, whatever they stand for.
    private final Semaphore room = new Semaphore(QUEUE_BYTES);

    private List<PgOutputMessage> batch = new ArrayList<>();
    private int batchBytes;
    private long tickets;
    private long sentAt = System.nanoTime();
    private TypeRegistry types;
    private ByteBuffer begin;
    private long commitLsn;
    // Whether this transaction has any that is of use.
    private boolean hasMessages;

    public TransactionBatcher(MessageDecoder debezium, PostgresSchema schema, CaptureConfig options) {
        this.debezium = debezium;
        this.schema = schema;
        this.options = options;
    }

    /** The batch that one of Debezium's records stands for. A heartbeat stands for none. */
    public List<PgOutputMessage> redeem(SourceRecord record) {
        if (!(record.value() instanceof Struct envelope) || envelope.schema().field("op") == null) {
            return List.of();
        }
        Batch redeemed = byTicket.remove(envelope.getStruct("after").getString("ticket"));
        room.release(redeemed.room());
        return redeemed.messages();
    }

    /** Returns as soon as there is a ticket to redeem. */
    public synchronized void awaitTicket(long millis) throws InterruptedException {
        if (byTicket.isEmpty()) {
            wait(millis);
        }
    }

    private synchronized void issue(String ticket, Batch issued) {
        byTicket.put(ticket, issued);
        notifyAll();
    }

    @Override
    public void processMessage(ByteBuffer received, ReplicationMessageProcessor processor, TypeRegistry types)
            throws SQLException, InterruptedException {
        this.types = types;
        byte type = received.get(received.position());
        if (type == 'B') {
            begin = received;
            commitLsn = received.getLong(received.position() + 1);
            hasMessages = false;
            return;
        }
        PgOutputMessage message = PgOutputMessage.of(received, commitLsn, options.maxChangeBytes());
        if (type == 'C' && !hasMessages) {
            if (System.nanoTime() - sentAt > EMPTY_EVERY_NANOS) {
                add(new PgOutputMessage(PgOutputMessage.Kind.EMPTY, type, commitLsn, message.body()));
            }
        } else if (message != null) {
            if (!hasMessages) {
                add(PgOutputMessage.of(begin.duplicate(), commitLsn, options.maxChangeBytes()));
                hasMessages = true;
            }
            add(message);
        }
        if (batchBytes >= BATCH_BYTES || type == 'C' && System.nanoTime() - sentAt > BATCH_NANOS) {
            send(processor);
        }
    }

    private void add(PgOutputMessage message) {
        batch.add(message);
        batchBytes += message.weight();
    }

    /** Also to be called whenever the source has no more to send. */
    void send(ReplicationMessageProcessor processor) throws SQLException, InterruptedException {
        if (batch.isEmpty()) {
            return;
        }
        if (schema.tableFor(TICKETS_OID) == null) {
            declareTickets();
        }
        Batch whole = new Batch(batch, Math.min(batchBytes, QUEUE_BYTES));
        room.acquire(whole.room());
        String ticket = Long.toString(++tickets);
        issue(ticket, whole);
        batch = new ArrayList<>();
        batchBytes = 0;
        ByteBuffer insert = ByteBuffer.allocate(13 + ticket.length())
                .put((byte) 'I')
                .putInt(TICKETS_OID)
                .put((byte) 'N')
                .putShort((short) 1)
                .put((byte) 't')
                .putInt(ticket.length())
                .put(ticket.getBytes(UTF_8))
                .flip();
        debezium.processMessage(begin.duplicate(), processor, types);
        debezium.processMessage(insert, processor, types);
        sentAt = System.nanoTime();
    }

    private void declareTickets() {
        Column ticket = Column.editor()
                .name("ticket")
                .type("text")
                .jdbcType(Types.VARCHAR)
                .nativeType(PgOid.TEXT)
                .optional(true)
                .create();
        Table table = Table.editor()
                .tableId(new TableId(null, "cdcctl", "bundles"))
                .addColumn(ticket)
                .create();
        schema.applySchemaChangesForTable(TICKETS_OID, table);
    }

    /** The stream always resumes at a commit, and the EventDispatcher skips what it has sent of the next transaction. */
    @Override
    public boolean shouldMessageBeSkipped(ByteBuffer message, Lsn received, Lsn start, WalPositionLocator locator) {
        return false;
    }

    @Override
    public ChainedLogicalStreamBuilder defaultOptions(
            ChainedLogicalStreamBuilder builder, Function<Integer, Boolean> hasServerVersion) {
        // Debezium passes the name bare, and Postgres would fold it to lower case.
        return debezium.defaultOptions(builder, hasServerVersion)
                .withSlotOption("publication_names", '"' + options.publication() + '"');
    }

    @Override
    public void close() {
        debezium.close();
    }
}
