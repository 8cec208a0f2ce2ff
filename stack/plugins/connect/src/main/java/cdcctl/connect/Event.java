package cdcctl.connect;

import java.util.List;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** What comes out of Debezium's queue: the last commit before it, and unless it is a heartbeat, a bundle. */
record Event(Long committed, Long xid, long millis, List<Message> bundle) {
    static Event of(SourceRecord record, Bundler bundler) {
        Long committed = (Long) record.sourceOffset().get(Checkpoints.LSN);
        if (!(record.value() instanceof Struct envelope) || envelope.schema().field("op") == null) {
            return new Event(committed, null, 0, List.of());
        }
        Struct where = envelope.getStruct("source");
        List<Message> bundle = bundler.redeem(envelope.getStruct("after").getString("ticket"));
        return new Event(committed, where.getInt64("txId"), where.getInt64("ts_ms"), bundle);
    }
}
