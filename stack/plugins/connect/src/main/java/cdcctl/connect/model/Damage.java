package cdcctl.connect.model;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.UUID;
import java.util.stream.Stream;

/**
 * Rows that readers may have wrong, for the keeper to compare with the source and name by their keys.
 *
 * @param token names this need, so that the answer to an earlier one does not end it
 * @param bounds of the partitions that hold the rows, which only the keeper reads; null for the whole table
 * @param begun whether readers have been told to stand still
 * @param serial of the last record that may be wrong; null until the keeper may compare
 */
public record Damage(String token, List<JsonNode> bounds, boolean begun, Long serial) {
    public static Damage within(List<JsonNode> bounds, boolean begun) {
        return new Damage(UUID.randomUUID().toString(), bounds, begun, null);
    }

    /** `earlier` may be null. */
    public Damage with(Damage earlier) {
        if (earlier == null) {
            return this;
        }
        List<JsonNode> both = bounds == null || earlier.bounds == null
                ? null
                : Stream.concat(earlier.bounds.stream(), bounds.stream())
                        .distinct()
                        .toList();
        return within(both, begun || earlier.begun);
    }

    public Damage endingAt(long last) {
        return new Damage(token, bounds, true, last);
    }
}
