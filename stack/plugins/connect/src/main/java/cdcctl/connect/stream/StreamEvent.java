package cdcctl.connect.stream;

import io.debezium.connector.postgresql.PostgresOffsetContext;
import java.util.List;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** What comes out of Debezium's queue: the last commit before it, and unless it is a heartbeat, a batch. */
public record StreamEvent(Long committed, Long xid, long millis, List<PgOutputMessage> batch) {
    public boolean endsTransaction() {
        return !batch.isEmpty() && batch.get(batch.size() - 1).kind() == PgOutputMessage.Kind.COMMIT;
    }

    public static StreamEvent of(SourceRecord record, TransactionBatcher batcher) {
        Long committed = (Long) record.sourceOffset().get(PostgresOffsetContext.LAST_COMMIT_LSN_KEY);
        if (!(record.value() instanceof Struct envelope) || envelope.schema().field("op") == null) {
            return new StreamEvent(committed, null, 0, List.of());
        }
        Struct where = envelope.getStruct("source");
        List<PgOutputMessage> batch = batcher.redeem(envelope.getStruct("after").getString("ticket"));
        return new StreamEvent(committed, where.getInt64("txId"), where.getInt64("ts_ms"), batch);
    }
}
