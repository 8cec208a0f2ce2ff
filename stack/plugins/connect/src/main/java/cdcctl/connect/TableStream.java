package cdcctl.connect;

import cdcctl.connect.Progress.Phase;
import java.sql.SQLException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One table's way into its topic. Whatever goes wrong here ends or holds this table alone. */
final class TableStream implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(TableStream.class);
    private static final long RETRY_MILLIS = 1000;
    // Undefined column, table, type and schema: the keeper has yet to describe a schema change.
    private static final Set<String> SCHEMA_CHANGED = Set.of("42703", Source.REPLACED, "42704", "3F000");
    // A lock, a deadlock, a serialisation failure, a cancelled statement, a server short of disk or memory.
    private static final Set<String> PASSING = Set.of(Source.NOT_YET, "40P01", "40001", "57014", "53100", "53200");

    private final Options options;
    private final Source source;
    private final Outbox outbox;
    private final ChangeQueue queue = new ChangeQueue();
    private final Map<Long, Binding> bindings = new HashMap<>();
    private final EnumLabels labels = new EnumLabels();

    private Shape shape;
    private TopicWriter writer;
    private Completer completer;
    private UnconfirmedRows unconfirmed = new UnconfirmedRows(null);
    private Long truncatedIn;
    private Copy copy;
    private boolean awaitsToken;
    private long rowsCopied;
    private Phase ended;
    private String reason;
    private boolean blocked;
    private long retryAt;

    private TableStream(Options options, Source source, Outbox outbox) {
        this.options = options;
        this.source = source;
        this.outbox = outbox;
    }

    /** `first` is whether nothing has been written for the table yet. */
    static TableStream copying(Shape shape, boolean first, long lsn, Options options, Source source, Outbox outbox) {
        TableStream table = new TableStream(options, source, outbox);
        table.take(shape, 0);
        if (!first) {
            table.writer.beginAgain(lsn);
        }
        List<Long> parts = shape.parts().stream().map(Shape.Part::oid).toList();
        table.copy = new Copy(shape, source, new Progress.Cursor(true, parts, null));
        return table;
    }

    static TableStream resumed(Checkpoints.SavedTable saved, Options options, Source source, Outbox outbox) {
        TableStream table = new TableStream(options, source, outbox);
        Progress progress = saved.progress();
        table.take(saved.shape(), progress.serial());
        table.rowsCopied = progress.rowsCopied();
        table.unconfirmed = new UnconfirmedRows(progress.unconfirmedSince());
        table.truncatedIn = progress.truncatedIn();
        if (progress.phase().ended()) {
            table.end(progress.phase(), progress.reason());
        } else if (!progress.resumable()) {
            table.end(Phase.INTERRUPTED, "the connector restarted while it held changes of this table");
        } else if (progress.cursor() != null) {
            table.copy = new Copy(saved.shape(), source, progress.cursor());
        }
        return table;
    }

    private void take(Shape next, long serial) {
        shape = next;
        writer = new TopicWriter(next, serial, options, outbox);
        completer = new Completer(next, source);
        labels.follow(next);
        bindings.clear();
        blocked = false;
        retryAt = 0;
    }

    Shape shape() {
        return shape;
    }

    Progress progress() {
        Phase phase = ended != null
                ? ended
                : blocked ? Phase.BLOCKED : copy != null ? Phase.COPYING : queue.isEmpty() ? Phase.LIVE : Phase.HELD;
        boolean resumable = queue.isEmpty() && (copy == null || !copy.holdsSnapshot());
        return new Progress(
                shape.version(),
                shape.generation(),
                writer.serial(),
                phase,
                reason,
                rowsCopied,
                resumable,
                copy == null ? null : copy.cursor(),
                unconfirmed.since(),
                truncatedIn);
    }

    void change(Relation relation, Change change) throws SQLException {
        if (ended != null
                || copy != null && copy.cuts(relation.oid(), change.origin().xid())) {
            return;
        }
        Binding binding = bindings.get(relation.oid());
        if (binding == null || binding.relation != relation) {
            binding = new Binding(relation, shape);
            bindings.put(relation.oid(), binding);
            unconfirmed.saw(relation);
        }
        if (binding.bound()) {
            unconfirmed.add(binding, change);
        }
        enqueue(binding, change);
    }

    void truncate(Set<Long> relations, Change.Origin origin) throws SQLException {
        truncatedIn = origin.xid();
        if (ended != null || copy != null && copy.whole && copy.cuts(shape.oid(), origin.xid())) {
            return;
        }
        boolean everyPart = relations.contains(shape.oid())
                || shape.parts().stream().allMatch(part -> relations.contains(part.oid()));
        if (!options.truncateEvents()) {
            end(Phase.OUTDATED, "it was truncated, and its topic is to have no truncate events");
        } else if (everyPart && (copy == null || copy.whole || shape.copiedByRanges())) {
            enqueue(null, new Change('t', null, null, origin));
        } else {
            end(Phase.OUTDATED, "a partition was truncated");
        }
    }

    /** Sends the source's present row, or a delete, for each key. */
    void repair(Collection<List<String>> keys, long lsn) throws SQLException {
        int[] key = shape.keyIndexes();
        for (List<String> values : keys) {
            if (ended != null) {
                return;
            }
            String[] keyOnly = new String[shape.columns().size()];
            for (int i = 0; i < key.length; i++) {
                keyOnly[key[i]] = values.get(i);
            }
            String[] row = shape.columns().stream()
                    .map(column -> column.excluded() ? null : Change.UNKNOWN)
                    .toArray(String[]::new);
            enqueue(null, new Change('r', keyOnly, row, Change.Origin.now(lsn)));
        }
    }

    /** The keeper, with this snapshot or a later one, found the table as it was. */
    void confirm(Snapshot look) {
        unconfirmed.confirm(look);
    }

    private void enqueue(Binding binding, Change change) throws SQLException {
        if (queue.isEmpty()) {
            labels.caughtUp();
        }
        queue.add(new Backlog.Entry(binding, change));
        if (queue.batchIsFull()) {
            flush();
        }
    }

    /** Moves to the next shape without a new copy, if the stream bears out what the command takes for harmless. */
    void alter(Shape next, Command command, long lsn) throws SQLException {
        if (next.version() != shape.version() + 1 || copy != null && !shape.readsLike(next)) {
            end(Phase.OUTDATED, "its schema changed during a copy");
        }
        if (command.truncatedIn() != null && !command.truncatedIn().equals(truncatedIn)) {
            end(Phase.OUTDATED, "it was rewritten, and may have been unlogged for a time");
        }
        queue.bindings().forEach(binding -> binding.follow(next, command));
        Set<List<String>> written = unconfirmed.take();
        Set<List<String>> doubtful = command.ambiguous().isEmpty() ? Set.of() : written;
        boolean keysAreSure = doubtful != null
                && (doubtful.isEmpty() || next.key().stream().noneMatch(command.ambiguous()::contains));
        if (!keysAreSure || !queue.bindings().allMatch(Binding::bound) || queue.holdsRepairs()) {
            end(Phase.OUTDATED, "its schema changed in a way that the stream does not show");
        }
        take(next, writer.serial());
        if (ended == null) {
            // A marker that is yet to be written will have the new shape.
            if (writer.serial() > 0) {
                writer.mark("alter");
            }
            if (!command.fill().isEmpty()) {
                copy = new Copy(next, source, new Progress.Cursor(false, command.fill(), null));
            }
            repair(doubtful, lsn);
        }
    }

    /** Writes waiting changes for as long as it may. */
    void flush() throws SQLException {
        // Changes may delete rows that a copy's snapshot has yet to send.
        boolean behindCopy = copy != null && copy.holdsSnapshot() && !copy.read();
        if (queue.isEmpty() || behindCopy || queue.needsLookups() && outbox.overflowing()) {
            return;
        }
        attempt(() -> {
            EnumLabels.Verdict verdict;
            do {
                verdict = queue.writeBatch(labels, completer, writer);
            } while (verdict == EnumLabels.Verdict.KNOWN && !queue.isEmpty() && !outbox.full());
            blocked = verdict == EnumLabels.Verdict.UNDESCRIBED;
            if (verdict == EnumLabels.Verdict.RENAMED) {
                end(Phase.OUTDATED, "a label of an enum may have been renamed after it was used");
            }
        });
    }

    boolean isIdle() {
        return queue.isEmpty() && copy == null;
    }

    boolean wantsToRead() {
        return copy != null && !awaitsToken && System.currentTimeMillis() >= retryAt;
    }

    /** Reads the next slice of the copy, and returns how many rows it had. */
    long readSlice(int mostRows, long lsn, Signer signer) throws SQLException {
        long before = rowsCopied;
        attempt(() -> {
            copy.readSlice(mostRows, lsn, (row, origin) -> {
                if (!labels.knows(row)) {
                    throw new SQLException("an enum has a new label", Source.REPLACED);
                }
                writer.write(new Change('r', null, row, origin));
                rowsCopied++;
            });
            if (copy.read()) {
                source.send(signer.sign(Json.write(Command.settle(options.epoch(), copy.token, shape.id()))));
                awaitsToken = true;
            }
        });
        return rowsCopied - before;
    }

    /** Whether a slice may be written now: it must not overtake changes that are older than it. */
    boolean readyForSlice() {
        return wantsToRead() && (queue.isEmpty() || !shape.copiedByRanges());
    }

    void settle(String token) throws SQLException {
        if (copy == null || !copy.token.equals(token)) {
            return;
        }
        flush();
        if (copy != null) {
            if (copy.whole) {
                writer.mark("end");
            }
            copy = null;
            awaitsToken = false;
        }
    }

    private interface Work {
        void run() throws SQLException;
    }

    private void attempt(Work work) throws SQLException {
        if (System.currentTimeMillis() < retryAt) {
            return;
        }
        try {
            blocked = false;
            work.run();
        } catch (SQLException e) {
            recover(e);
        } catch (TableFault e) {
            source.shared().close();
            end(Phase.FAILED, e.getMessage());
        } catch (RuntimeException e) {
            // Its message may quote a hidden value.
            LOG.error("Cannot write {}: {} at {}", shape.topic(), e.getClass().getName(), e.getStackTrace());
            source.shared().close();
            end(Phase.FAILED, "a row could not be written (" + e.getClass().getSimpleName() + ")");
        }
        if (blocked) {
            retryAt = System.currentTimeMillis() + RETRY_MILLIS;
        }
    }

    private void recover(SQLException e) throws SQLException {
        boolean gaveWay = source.shared().gaveWay() || copy != null && copy.gaveWay();
        if (!gaveWay && Source.isOutage(e)) {
            throw e;
        }
        source.shared().close();
        blocked = !gaveWay && SCHEMA_CHANGED.contains(e.getSQLState());
        if (!gaveWay && !blocked && !PASSING.contains(e.getSQLState())) {
            end(
                    Phase.FAILED,
                    "reading it failed: " + e.getMessage().lines().findFirst().orElse(""));
        } else if (copy != null && copy.holdsSnapshot() && !copy.read()) {
            end(Phase.INTERRUPTED, gaveWay ? "its copy gave way to another session" : "its copy was cut short");
        } else if (copy != null) {
            copy.close();
        }
        retryAt = System.currentTimeMillis() + RETRY_MILLIS;
    }

    void tooLarge() {
        end(Phase.FAILED, TableFault.tooLarge(options.maxChangeBytes()).getMessage());
    }

    /** No more changes are written until the next copy. */
    void end(Phase phase, String why) {
        if (ended == null) {
            ended = phase;
            reason = why;
            close();
        }
    }

    @Override
    public void close() {
        queue.close();
        if (copy != null) {
            copy.close();
            copy = null;
        }
    }
}
