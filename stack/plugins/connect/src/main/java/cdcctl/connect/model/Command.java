package cdcctl.connect.model;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;

/** A signed logical message. Python's Command says what the fields mean. */
public record Command(
        String type,
        String epoch,
        Long xid,
        String token,
        int table,
        // A TableSchema, under the name that it has in JSON.
        JsonNode shape,
        List<Long> fill,
        List<Integer> ambiguous,
        List<Integer> reread,
        Long truncatedIn,
        List<List<String>> keys,
        String snapshot,
        List<Integer> pending,
        List<JsonNode> damaged,
        String formerEpoch,
        boolean last) {

    public static final String PREFIX = "cdcctl";

    public Command {
        ambiguous = ambiguous == null ? List.of() : ambiguous;
        reread = reread == null ? List.of() : reread;
    }

    public static Command settle(String epoch, String token, int table) {
        return new Command(
                "settle", epoch, null, token, table, null, null, null, null, null, null, null, null, null, null, false);
    }

    /** Any role can write a message again. A schema's version and a copy's token count only once anyway. */
    public boolean countsIn(long transaction) {
        return List.of("copy", "alter", "settle").contains(type) || xid != null && xid == transaction;
    }
}
