package cdcctl.connect.model;

import java.util.List;

/**
 * How far a table has come. `serial` numbers the records of a generation, so that a reader can
 * tell that it has them all. `resumable` is false while changes are held outside Kafka.
 * `unconfirmedSince` is UnconfirmedRows's, and `truncatedIn` the last transaction that truncated the table.
 * Until the stream reaches the LSN `aheadUntil`, the topic has rows that were looked up, and may be newer than it.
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
        Long aheadUntil) {

    /** The names are those of Python's Phase. */
    public enum Phase {
        LIVE,
        COPYING,
        /** Changes wait behind a lock, or are being let out. */
        HELD,
        /** Changes wait for the keeper to describe a schema change. */
        BLOCKED,
        /** The stream cannot carry a change in the source: copy again. */
        OUTDATED,
        /** A restart cut short what could not be resumed: copy again. */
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
