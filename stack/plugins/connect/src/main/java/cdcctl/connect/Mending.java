package cdcctl.connect;

import cdcctl.connect.model.Damage;
import cdcctl.connect.source.SourceDatabase;
import java.sql.SQLException;

/**
 * A table's way back to live after rows changed unseen. Readers stand still, the keeper compares what they show with
 * the source, and the rows that differ are sent among the stream's own changes.
 */
final class Mending {
    private long liveSerial;
    private Damage damage;
    private boolean hasAllKeys;

    /** Keys that were still to be looked up are gone, so the keeper is asked anew. */
    void resume(long savedLiveSerial, Damage saved) {
        liveSerial = savedLiveSerial;
        damage = saved == null ? null : Damage.within(saved.bounds(), saved.begun());
    }

    long liveSerial() {
        return liveSerial;
    }

    Damage damage() {
        return damage;
    }

    void add(Damage more) {
        damage = more.with(damage);
        hasAllKeys = false;
    }

    /** At a commit, with every change written. Damage that is older than the commit lets readers come this far first. */
    boolean mayShow(long serial) {
        if (damage != null && damage.begun()) {
            return false;
        }
        liveSerial = serial;
        damage = damage == null ? null : damage.endingAt(serial);
        return true;
    }

    boolean hasWork() {
        return damage != null && damage.begun() && (hasAllKeys || damage.serial() == null);
    }

    /** With every change written. The keeper's reads must see the changes that the table has missed. */
    void advance(long serial, SourceDatabase source) throws SQLException {
        if (hasAllKeys) {
            damage = null;
            hasAllKeys = false;
        } else if (hasWork() && source.seesAllStreamed()) {
            damage = damage.endingAt(serial);
        }
    }

    boolean awaits(String token) {
        return damage != null && damage.token().equals(token);
    }

    void tookKeys(boolean last) {
        hasAllKeys = last && damage != null;
    }

    /** No row is left to be wrong, and what readers show until they are live again says nothing of the topic. */
    void truncated() {
        ended(false);
    }

    /** Returns whether the table can go on: readers that stand still would not have the columns to compare. */
    boolean columnsChanged() {
        liveSerial = 0;
        return damage == null || !damage.begun();
    }

    void ended(boolean mendable) {
        damage = null;
        hasAllKeys = false;
        liveSerial = mendable ? liveSerial : 0;
    }
}
