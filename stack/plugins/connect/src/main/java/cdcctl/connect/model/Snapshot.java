package cdcctl.connect.model;

import java.util.Arrays;
import java.util.Set;
import java.util.stream.Collectors;

/** A `pg_current_snapshot()`, in the 32-bit transaction numbers that the stream uses. */
public record Snapshot(int xmax, Set<Integer> running) {
    public static Snapshot parse(String text) {
        String[] parts = text.split(":", -1);
        Set<Integer> running = Arrays.stream(parts[2].split(","))
                .filter(xid -> !xid.isEmpty())
                .map(xid -> (int) Long.parseLong(xid))
                .collect(Collectors.toSet());
        return new Snapshot((int) Long.parseLong(parts[1]), running);
    }

    public boolean sees(long xid) {
        return precedes(xid, xmax) && !running.contains((int) xid);
    }

    public static boolean precedes(long xid, long other) {
        // Subtraction keeps the order right where the numbers wrap round.
        return (int) xid - (int) other < 0;
    }
}
