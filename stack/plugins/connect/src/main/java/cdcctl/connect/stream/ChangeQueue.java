package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.StreamPlace;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** A table's changes on their way to its topic: a batch in memory, and behind it a backlog on disk. */
public final class ChangeQueue implements AutoCloseable {
    private static final int BATCH_CHANGES = 4096;
    private static final int MOST_LOOKUPS = 1024;

    /** Why the change at the head of the queue cannot be written. */
    public enum Obstacle {
        NONE,
        /** Its relation has columns that the keeper has yet to describe. */
        UNMAPPED_RELATION,
        /** It has an enum's label that the keeper has yet to describe. */
        UNDESCRIBED_LABEL,
        /** It has a label that meant another when it was written. */
        RENAMED_LABEL
    }

    private final List<Backlog.Entry> batch = new ArrayList<>();
    private final Backlog backlog = new Backlog();
    private long batchBytes;
    private int lookups;
    private boolean repairs;
    // Nothing says how large an unchanged value is, so batches grow only as values turn out small.
    private int lookupLimit = 2;

    public boolean isEmpty() {
        return batch.isEmpty() && backlog.isEmpty();
    }

    /** Of the oldest change. */
    public StreamPlace head() {
        return batch.get(0).change().origin().place();
    }

    public boolean batchIsFull() {
        return batch.size() >= BATCH_CHANGES || batchBytes >= Change.BATCH_BYTES || lookups >= lookupLimit;
    }

    public boolean needsLookups() {
        return lookups > 0;
    }

    /** A repair's values are in the order of the schema that it was asked under. */
    public boolean holdsRepairs() {
        return repairs && !isEmpty();
    }

    public void add(Backlog.Entry entry) {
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
                && entry.mapping() != null
                && entry.mapping().needsLookups();
        lookups += lacksColumns || change.op() == 'r' || change.lacksValues() ? 1 : 0;
    }

    public Stream<ColumnMapping> mappings() {
        Stream<ColumnMapping> inBatch =
                batch.stream().map(Backlog.Entry::mapping).filter(mapping -> mapping != null);
        return Stream.concat(inBatch, backlog.mappings().stream());
    }

    /** Writes the next batch, up to a change that the schema does not describe. Returns what is wrong with that. */
    public Obstacle writeBatch(EnumLabels labels, RowEnricher enricher, RowFilter filter, Consumer<Change> writer)
            throws SQLException {
        List<Change> changes = new ArrayList<>(batch.size());
        Obstacle obstacle = Obstacle.NONE;
        for (Backlog.Entry entry : batch) {
            ColumnMapping mapping = entry.mapping();
            Change change = entry.change();
            if (mapping != null && !mapping.bound()) {
                obstacle = Obstacle.UNMAPPED_RELATION;
            } else if (mapping != null) {
                change = mapping.arrange(change);
                obstacle = obstacleOf(labels.check(change));
            }
            if (obstacle != Obstacle.NONE) {
                break;
            }
            changes.add(change);
        }
        enricher.fillGenerated(changes);
        List<Change> ready = changes.subList(0, lookUp(enricher, changes));
        filter.apply(ready, batch).forEach(writer);
        refill(List.copyOf(batch.subList(ready.size(), batch.size())));
        return ready.size() == changes.size() ? obstacle : Obstacle.NONE;
    }

    private static Obstacle obstacleOf(EnumLabels.Verdict verdict) {
        return switch (verdict) {
            case KNOWN -> Obstacle.NONE;
            case UNDESCRIBED -> Obstacle.UNDESCRIBED_LABEL;
            case RENAMED -> Obstacle.RENAMED_LABEL;
        };
    }

    /** Returns how many of the changes, from the first, are as whole as they can be. */
    private int lookUp(RowEnricher enricher, List<Change> changes) throws SQLException {
        List<Change> lacking = changes.stream().filter(Change::lacksValues).toList();
        if (lacking.isEmpty()) {
            return changes.size();
        }
        int done = enricher.fillUnknown(lacking);
        long largest = lacking.stream().mapToLong(Change::size).max().orElse(1);
        lookupLimit =
                (int) Math.max(1, Math.min(Math.min(MOST_LOOKUPS, 2L * lookupLimit), Change.BATCH_BYTES / largest));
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
