package cdcctl.connect;

import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** A table's changes on their way to its topic: a batch in memory, and behind it a backlog on disk. */
final class ChangeQueue implements AutoCloseable {
    static final long BATCH_BYTES = 8L << 20;
    private static final int BATCH_CHANGES = 4096;
    private static final int MOST_LOOKUPS = 1024;

    private final List<Backlog.Entry> batch = new ArrayList<>();
    private final Backlog backlog = new Backlog();
    private long batchBytes;
    private int lookups;
    private boolean repairs;
    // Nothing says how large an unchanged value is, so batches grow only as values turn out small.
    private int lookupLimit = 2;

    boolean isEmpty() {
        return batch.isEmpty() && backlog.isEmpty();
    }

    boolean batchIsFull() {
        return batch.size() >= BATCH_CHANGES || batchBytes >= BATCH_BYTES || lookups >= lookupLimit;
    }

    boolean needsLookups() {
        return lookups > 0;
    }

    /** A repair's values are in the order of the shape that it was asked under. */
    boolean holdsRepairs() {
        return repairs && !isEmpty();
    }

    void add(Backlog.Entry entry) {
        repairs = holdsRepairs() || entry.change().op() == 'r';
        if (backlog.isEmpty() && !batchIsFull()) {
            addToBatch(entry);
        } else {
            backlog.add(entry);
        }
    }

    private void addToBatch(Backlog.Entry entry) {
        Change change = entry.change();
        batch.add(entry);
        batchBytes += change.size();
        boolean lacksColumns = change.after() != null
                && entry.binding() != null
                && entry.binding().needsLookups();
        lookups += lacksColumns || change.op() == 'r' || change.lacksValues() ? 1 : 0;
    }

    Stream<Binding> bindings() {
        Stream<Binding> inBatch = batch.stream().map(Backlog.Entry::binding).filter(binding -> binding != null);
        return Stream.concat(inBatch, backlog.bindings().stream());
    }

    /** Writes the next batch, up to a change that the shape does not describe. Returns what is wrong with that. */
    EnumLabels.Verdict writeBatch(EnumLabels labels, Completer completer, TopicWriter writer) throws SQLException {
        List<Change> changes = new ArrayList<>(batch.size());
        EnumLabels.Verdict verdict = EnumLabels.Verdict.KNOWN;
        for (Backlog.Entry entry : batch) {
            Binding binding = entry.binding();
            Change change = entry.change();
            if (binding != null && !binding.bound()) {
                verdict = EnumLabels.Verdict.UNDESCRIBED;
            } else if (binding != null) {
                change = binding.arrange(change);
                verdict = labels.check(change);
            }
            if (verdict != EnumLabels.Verdict.KNOWN) {
                break;
            }
            changes.add(change);
        }
        completer.fillGenerated(changes);
        List<Change> ready = changes.subList(0, lookUp(completer, changes));
        ready.forEach(writer::write);
        refill(List.copyOf(batch.subList(ready.size(), batch.size())));
        return ready.size() == changes.size() ? verdict : EnumLabels.Verdict.KNOWN;
    }

    /** Returns how many of the changes, from the first, are as whole as they can be. */
    private int lookUp(Completer completer, List<Change> changes) throws SQLException {
        List<Change> lacking = changes.stream().filter(Change::lacksValues).toList();
        if (lacking.isEmpty()) {
            return changes.size();
        }
        int done = completer.fillUnknown(lacking);
        long largest = lacking.stream().mapToLong(Change::size).max().orElse(1);
        lookupLimit = (int) Math.max(1, Math.min(Math.min(MOST_LOOKUPS, 2L * lookupLimit), BATCH_BYTES / largest));
        return done == lacking.size() ? changes.size() : changes.indexOf(lacking.get(done));
    }

    private void refill(List<Backlog.Entry> rest) {
        batch.clear();
        batchBytes = 0;
        lookups = 0;
        rest.forEach(this::addToBatch);
        while (!backlog.isEmpty() && !batchIsFull()) {
            addToBatch(backlog.take());
        }
    }

    @Override
    public void close() {
        backlog.close();
        refill(List.of());
    }
}
