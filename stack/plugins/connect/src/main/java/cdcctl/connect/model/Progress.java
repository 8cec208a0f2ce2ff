package cdcctl.connect.model;

import java.util.List;

/**
 * How far a table has come. `serial` numbers the records of a generation, so that a reader can
 * tell that it has them all. `resumable` is false while changes are held outside Kafka that the stream
 * cannot bring again; others are held from `heldFrom` on.
 * `unconfirmedSince` is UnconfirmedRows's, and `truncatedIn` the last transaction that truncated the table.
 * Until the stream reaches the LSN `aheadUntil`, the topic has rows that were looked up, and may be newer than it.
 * Readers go no further than `liveSerial` while it is not live. That is 0 if they cannot be mended from there.
 */
public record Progress(
        int version,
        int generation,
        long serial,
        Phase phase,
        String reason,
        long rowsCopied,
        boolean resumable,
        Cursor cursor,
        Long unconfirmedSince,
        Long truncatedIn,
        Long aheadUntil,
        StreamPlace heldFrom,
        long liveSerial,
        Damage damage) {

    /** The names are those of Python's Phase. */
    public enum Phase {
        LIVE,
        COPYING,
        /** Changes wait behind a lock, or are being let out. */
        HELD,
        /** Changes wait for the keeper to describe a schema change. */
        BLOCKED,
        /** The keeper is to find the rows that differ. */
        MENDING,
        /** The stream cannot carry a change in the source: copy again. */
        OUTDATED,
        /** A restart cut short what could not be resumed: mend it, or copy again. */
        INTERRUPTED,
        /** Changes were missed: copy again. */
        LOST,
        FAILED;

        public boolean ended() {
            return compareTo(OUTDATED) >= 0;
        }
    }

    /** A keyed copy still has these parts to read, the first from after this key. */
    public record Cursor(boolean whole, List<Long> parts, List<String> after) {}
}
