package cdcctl.flink.query;

/** A row is there {@code count} more times, or fewer. The key and the side are for the step that takes it. */
record Change(String key, int side, String row, long count) {
    Change(String row, long count) {
        this("", 0, row, count);
    }
}
