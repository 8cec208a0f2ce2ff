package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.Snapshot;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * The keys of rows that were written under a Relation message that is newer than the keeper's last look.
 * Such a message may look as it always did, and yet come from the middle of a migration in which a new column
 * had a dropped one's name. If the keeper's next look leaves room for that, these rows are read again.
 */
public final class UnconfirmedRows {
    private static final int MOST_KEYS = 10_000;

    private final Map<Long, Relation> relations = new HashMap<>();
    private Long since;
    // Those whose messages are unconfirmed. Null if that is not known.
    private Set<Long> redescribed;
    // Null once some are not known.
    private Set<List<String>> keys;

    /** `since` is what `since()` gave before a restart. */
    public UnconfirmedRows(Long since) {
        this.since = since;
        this.keys = since == null ? new LinkedHashSet<>() : null;
        this.redescribed = since == null ? new HashSet<>() : null;
    }

    /** The transaction of the newest unconfirmed message; null if there is none. */
    public Long since() {
        return since;
    }

    public void saw(Relation relation) {
        if (relations.put(relation.oid(), relation) != relation) {
            since = relation.xid();
            if (redescribed != null) {
                redescribed.add(relation.oid());
            }
        }
    }

    /** Whether rows of this relation may have been written after a change to it, such as its detaching. */
    public boolean includes(long relation) {
        return redescribed == null || redescribed.contains(relation);
    }

    public void add(ColumnMapping mapping, Change change) {
        if (since == null || keys == null) {
            return;
        }
        List<String> key = mapping.key(change.after() == null ? change.before() : change.after());
        if (key == null || keys.add(key) && keys.size() > MOST_KEYS) {
            keys = null;
        }
    }

    /** Takes the snapshot of a look that found the table as it was. Returns whether that confirmed any. */
    public boolean confirm(Snapshot look) {
        boolean confirms = since != null && look.sees(since);
        if (confirms) {
            take();
        }
        return confirms;
    }

    /** The keys, or null if some are not known. */
    public Set<List<String>> take() {
        Set<List<String>> taken = keys;
        since = null;
        redescribed = new HashSet<>();
        keys = new LinkedHashSet<>();
        return taken;
    }
}
