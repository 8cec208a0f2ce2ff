package cdcctl.connect.model;

/** A place in the stream: the LSN of a transaction's commit, and the number of an event in that transaction. */
public record StreamPlace(long lsn, long event) {
    public boolean isAfter(StreamPlace other) {
        return lsn > other.lsn || lsn == other.lsn && event > other.event;
    }
}
