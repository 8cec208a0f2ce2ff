package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.source.CopiedRow;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** Checks rows against the labels that the keeper has seen: any other may be renamed before it looks again. */
public final class EnumLabels {
    private static final Pattern ARRAY_ITEM = Pattern.compile("\"(?:[^\"\\\\]++|\\\\.)*+\"|[^{},]++", Pattern.DOTALL);

    enum Verdict {
        KNOWN,
        /** The row must wait for the keeper's next look. */
        UNDESCRIBED,
        /** The label got its name after the row was written, so the row meant another. */
        RENAMED
    }

    private record Label(int column, String text) {}

    private TableSchema schema;
    private int[] enums;
    // Described while changes were waiting, with the transaction that gave each its name.
    private final Map<Label, Long> recent = new HashMap<>();

    public void follow(TableSchema next) {
        enums = IntStream.range(0, next.columns().size())
                .filter(i -> next.columns().get(i).labels() != null)
                .toArray();
        for (int index : schema == null ? new int[0] : enums) {
            TableSchema.Column column = next.columns().get(index);
            int former = schema.indexOf(column.number());
            Map<String, Long> known =
                    former < 0 ? Map.of() : schema.columns().get(former).labels();
            column.labels().forEach((text, xid) -> {
                if (xid != null && known != null && !known.containsKey(text)) {
                    recent.put(new Label(column.number(), text), xid);
                }
            });
        }
        schema = next;
    }

    /** No change waits any more, so all that follow are newer than the labels' names. */
    public void caughtUp() {
        recent.clear();
    }

    public boolean knows(CopiedRow row) {
        for (int index : enums) {
            TableSchema.Column column = schema.columns().get(index);
            if (!column.labels().keySet().containsAll(labelsIn(row.text(index), column))) {
                return false;
            }
        }
        return true;
    }

    Verdict check(Change change) {
        Verdict verdict = check(change.after(), change.origin());
        return verdict == Verdict.KNOWN ? check(change.before(), change.origin()) : verdict;
    }

    private Verdict check(String[] row, Change.Origin origin) {
        for (int i = 0; row != null && i < enums.length; i++) {
            TableSchema.Column column = schema.columns().get(enums[i]);
            for (String text : labelsIn(row[enums[i]], column)) {
                if (!column.labels().containsKey(text)) {
                    return Verdict.UNDESCRIBED;
                }
                Long named = recent.get(new Label(column.number(), text));
                if (named != null && !Snapshot.precedes(named, origin.xid())) {
                    return Verdict.RENAMED;
                }
            }
        }
        return Verdict.KNOWN;
    }

    private static List<String> labelsIn(String value, TableSchema.Column column) {
        if (value == null || value.indexOf('\0') >= 0) {
            return List.of();
        }
        if (!column.type().array()) {
            return List.of(value);
        }
        // Bounds, as in [0:1]={a,b}, come before the first brace.
        return ARRAY_ITEM
                .matcher(value.substring(value.indexOf('{')))
                .results()
                .map(MatchResult::group)
                .filter(item -> !item.equals("NULL"))
                .map(item -> item.startsWith("\"") ? unquoted(item) : item)
                .toList();
    }

    private static String unquoted(String item) {
        return item.substring(1, item.length() - 1).replaceAll("(?s)\\\\(.)", "$1");
    }
}
