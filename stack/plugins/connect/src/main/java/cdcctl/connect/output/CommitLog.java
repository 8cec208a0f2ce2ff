package cdcctl.connect.output;

import cdcctl.connect.model.Json;
import com.fasterxml.jackson.annotation.JsonInclude;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Writes commit records, which say where each table's topic stood at a commit of the source. */
public final class CommitLog {
    private static final long COMPLETE_EVERY_MILLIS = 60_000;

    /** Only a table that is "live" has all of its changes in its topic, and so a serial. */
    @JsonInclude(JsonInclude.Include.NON_NULL)
    public record Standing(String state, int generation, Long serial) {}

    private final List<String> records = new ArrayList<>();
    private final Map<String, Standing> written = new LinkedHashMap<>();
    private List<long[]> transactions = new ArrayList<>();
    private long completeAt;

    public void committed(long lsn, long micros) {
        transactions.add(new long[] {lsn, micros});
    }

    /**
     * Call it only between two transactions. It is given those that may have moved, and lists those that
     * have, and now and then all.
     */
    public void mark(Map<String, Standing> byTopic) {
        long now = System.currentTimeMillis();
        boolean isComplete = Math.abs(now - completeAt) > COMPLETE_EVERY_MILLIS;
        Map<String, Standing> listed = new LinkedHashMap<>();
        byTopic.forEach((topic, standing) -> {
            if (!standing.equals(written.put(topic, standing))) {
                listed.put(topic, standing);
            }
        });
        if (isComplete) {
            listed.putAll(written);
        }
        if (!listed.isEmpty() || !transactions.isEmpty()) {
            add(Map.of("transactions", transactions, "tables", listed, "complete", isComplete));
            completeAt = isComplete ? now : completeAt;
        }
    }

    private void add(Map<String, Object> record) {
        records.add(Json.write(record));
        transactions = new ArrayList<>();
    }

    /** Of this poll. If it ends amid a transaction, the times of the ones before must not be lost in a restart. */
    public List<String> take() {
        if (!transactions.isEmpty()) {
            add(Map.of("transactions", transactions));
        }
        List<String> taken = List.copyOf(records);
        records.clear();
        return taken;
    }
}
