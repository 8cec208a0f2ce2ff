package cdcctl.connect;

import cdcctl.connect.copy.CopyScheduler;
import cdcctl.connect.copy.TableCopy;
import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Change;
import cdcctl.connect.model.Command;
import cdcctl.connect.model.Damage;
import cdcctl.connect.model.Json;
import cdcctl.connect.model.Progress;
import cdcctl.connect.model.Progress.Phase;
import cdcctl.connect.model.Signer;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.StreamPlace;
import cdcctl.connect.model.TableFault;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.output.CommitLog;
import cdcctl.connect.output.OffsetStore;
import cdcctl.connect.output.RecordBuffer;
import cdcctl.connect.output.TopicWriter;
import cdcctl.connect.source.SourceDatabase;
import cdcctl.connect.source.Standby;
import cdcctl.connect.stream.Backlog;
import cdcctl.connect.stream.ChangeQueue;
import cdcctl.connect.stream.ChangeQueue.Obstacle;
import cdcctl.connect.stream.ColumnMapping;
import cdcctl.connect.stream.EnumLabels;
import cdcctl.connect.stream.Relation;
import cdcctl.connect.stream.RowEnricher;
import cdcctl.connect.stream.RowFilter;
import cdcctl.connect.stream.UnconfirmedRows;
import com.fasterxml.jackson.databind.JsonNode;
import java.sql.SQLException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One table's way into its topic. Whatever goes wrong here ends or holds this table alone. */
final class TableCapture implements CopyScheduler.Table, AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(TableCapture.class);
    private static final long RETRY_MILLIS = 1000;
    // Held changes keep the source's log for a restart, but one table must not cost all of them their slot.
    private static final long MOST_KEPT_LOG_BYTES = 1L << 30;
    private static final long STANDBY_TURN_MILLIS = 5000;
    // Undefined column, table, type and schema: the keeper has yet to describe a schema change.
    private static final Set<String> SCHEMA_CHANGED = Set.of("42703", SourceDatabase.REPLACED, "42704", "3F000");
    // A lock, a deadlock, a serialisation failure, a cancelled statement, a server short of disk or memory.
    private static final Set<String> PASSING =
            Set.of(SourceDatabase.NOT_YET, "40P01", "40001", "57014", "53100", "53200");

    private final CaptureConfig options;
    private final SourceDatabase source;
    private final RecordBuffer buffer;
    private final ChangeQueue queue = new ChangeQueue();
    private final Map<Long, ColumnMapping> mappings = new HashMap<>();
    private final EnumLabels labels = new EnumLabels();

    private TableSchema schema;
    private TopicWriter writer;
    private RowEnricher enricher;
    private RowFilter filter;
    private UnconfirmedRows unconfirmed = new UnconfirmedRows(null);
    private Long truncatedIn;
    private Long aheadUntil;
    // Whether rows have been looked up since that was set, and whether the queue's may yet be, for a schema change.
    private boolean readAhead;
    private boolean queueIsInDoubt;
    // Whether the stream could bring the queue's changes again as they are; and after a restart, from where it does.
    private boolean queueIsReplayable = true;
    private StreamPlace replayFrom;
    private final Mending mending = new Mending();
    // Changes are written up to the first. While a copy reads a standby, later ones wait until the second.
    private long writtenLsn;
    private long flushAt;
    private TableCopy copy;
    private boolean awaitsToken;
    private long rowsCopied;
    private Phase ended;
    private String reason;
    private boolean blocked;
    private long retryAt;
    // Why it is held, as last logged: a retry comes every second, and is not logged again.
    private String heldFor;

    private TableCapture(CaptureConfig options, SourceDatabase source, RecordBuffer buffer) {
        this.options = options;
        this.source = source;
        this.buffer = buffer;
    }

    /** `first` is whether nothing has been written for the table yet. */
    static TableCapture copying(
            TableSchema schema,
            boolean first,
            long lsn,
            CaptureConfig options,
            SourceDatabase source,
            RecordBuffer buffer) {
        TableCapture table = new TableCapture(options, source, buffer);
        table.take(schema, 0);
        table.writtenLsn = lsn;
        if (!first) {
            table.writer.beginAgain(lsn);
        }
        List<Long> parts = schema.parts().stream().map(TableSchema.Part::oid).toList();
        table.copy = new TableCopy(schema, source, new Progress.Cursor(true, parts, null));
        LOG.info(
                "{}: copy {} begins, {}",
                schema.topic(),
                schema.generation(),
                schema.copiedByRanges() ? "by ranges of its key" : "in one snapshot");
        return table;
    }

    /** Goes on in the generation of `former`, which missed changes. That is null if nothing is known of it. */
    static TableCapture afterGap(
            TableSchema schema,
            OffsetStore.SavedTable former,
            CaptureConfig options,
            SourceDatabase source,
            RecordBuffer buffer) {
        TableCapture table = new TableCapture(options, source, buffer);
        if (former == null
                || former.schema().generation() != schema.generation()
                || former.progress().liveSerial() == 0
                || !former.schema().hasColumnsOf(schema)) {
            table.take(schema, 1);
            table.end(Phase.LOST, "it missed changes, and readers cannot be mended from where they stand");
        } else {
            table.take(schema, former.progress().serial());
            table.mending.resume(former.progress().liveSerial(), Damage.within(null, true));
            table.writer.mark("alter");
            LOG.info("{}: it goes on after a gap, and is to be mended", schema.topic());
        }
        return table;
    }

    /** Nothing beyond `lsn` had been written. */
    static TableCapture resumed(
            OffsetStore.SavedTable saved, long lsn, CaptureConfig options, SourceDatabase source, RecordBuffer buffer) {
        TableCapture table = new TableCapture(options, source, buffer);
        Progress progress = saved.progress();
        table.take(saved.schema(), progress.serial());
        table.rowsCopied = progress.rowsCopied();
        table.unconfirmed = new UnconfirmedRows(progress.unconfirmedSince());
        table.truncatedIn = progress.truncatedIn();
        table.aheadUntil = progress.aheadUntil();
        table.replayFrom = progress.heldFrom();
        table.writtenLsn =
                progress.heldFrom() == null ? lsn : progress.heldFrom().lsn();
        table.mending.resume(progress.liveSerial(), progress.damage());
        if (progress.phase().ended()) {
            table.stop(progress.phase(), progress.reason());
            LOG.info("{}: still {}", saved.schema().topic(), progress.phase());
        } else if (!progress.resumable()) {
            table.end(Phase.INTERRUPTED, "the connector restarted while it held changes of this table");
        } else if (progress.cursor() != null) {
            table.copy = new TableCopy(saved.schema(), source, progress.cursor());
            LOG.info("{}: its copy goes on, after {} rows", saved.schema().topic(), progress.rowsCopied());
        }
        return table;
    }

    private void take(TableSchema next, long serial) {
        schema = next;
        writer = new TopicWriter(next, serial, options, buffer);
        enricher = new RowEnricher(next, source);
        filter = new RowFilter(next, enricher::passing);
        labels.follow(next);
        mappings.clear();
        blocked = false;
        retryAt = 0;
        flushAt = 0;
    }

    TableSchema schema() {
        return schema;
    }

    private Phase phase() {
        if (ended != null) {
            return ended;
        }
        if (blocked) {
            return Phase.BLOCKED;
        }
        if (copy != null) {
            return Phase.COPYING;
        }
        if (mending.damage() != null) {
            return Phase.MENDING;
        }
        return holdsChanges() ? Phase.HELD : Phase.LIVE;
    }

    private boolean holdsChanges() {
        return !queue.isEmpty() || replayFrom != null;
    }

    private boolean isResumable() {
        return (queue.isEmpty() || queueIsReplayable) && (copy == null || !copy.holdsSnapshot());
    }

    /** From where the stream must bring its changes again after a restart; null if it need not, or that is no use. */
    StreamPlace heldFrom() {
        return !isResumable() ? null : queue.isEmpty() ? replayFrom : queue.head();
    }

    /** Of an event that was streamed before the restart: whether this table has yet to write it. */
    boolean takesAgain(StreamPlace place) {
        if (replayFrom == null || replayFrom.isAfter(place)) {
            return false;
        }
        replayFrom = new StreamPlace(place.lsn(), place.event() + 1);
        return true;
    }

    void replayEnded() {
        replayFrom = null;
    }

    Progress progress() {
        return new Progress(
                schema.version(),
                schema.generation(),
                writer.serial(),
                phase(),
                ended == null ? heldFor : reason,
                rowsCopied,
                isResumable(),
                copy == null ? null : copy.cursor(),
                unconfirmed.since(),
                truncatedIn,
                aheadUntil,
                heldFrom(),
                mending.liveSerial(),
                mending.damage());
    }

    /** At the commit with this LSN. */
    CommitLog.Standing standing(long lsn) {
        aheadUntil = aheadUntil == null || Long.compareUnsigned(lsn, aheadUntil) >= 0 ? null : aheadUntil;
        queueIsReplayable &= queue.isEmpty() || lsn - queue.head().lsn() < MOST_KEPT_LOG_BYTES;
        boolean isCurrent = ended == null && !blocked && copy == null && !holdsChanges() && aheadUntil == null;
        boolean isLive = isCurrent && mending.mayShow(writer.serial());
        String state = ended != null ? "stopped" : copy != null ? "copying" : isLive ? "live" : "behind";
        return new CommitLog.Standing(state, schema.generation(), isLive ? writer.serial() : null);
    }

    void change(Relation relation, Change change) throws SQLException {
        if (ended != null
                || copy != null && copy.cuts(relation.oid(), change.origin().xid())) {
            return;
        }
        ColumnMapping mapping = mappings.get(relation.oid());
        if (mapping == null || mapping.relation != relation) {
            mapping = new ColumnMapping(relation, schema);
            mappings.put(relation.oid(), mapping);
            unconfirmed.saw(relation);
        }
        if (mapping.bound()) {
            unconfirmed.add(mapping, change);
        }
        enqueue(mapping, change);
    }

    void truncate(Set<Long> relations, Change.Origin origin) throws SQLException {
        truncatedIn = origin.xid();
        if (ended != null || copy != null && copy.whole && copy.cuts(schema.oid(), origin.xid())) {
            return;
        }
        boolean everyPart = relations.contains(schema.oid())
                || schema.parts().stream().allMatch(part -> relations.contains(part.oid()));
        if (everyPart && !schema.keepsRows() && (copy == null || copy.whole || schema.copiedByRanges())) {
            truncateAll(origin);
        } else if (schema.keyed() && mending.liveSerial() > 0) {
            mending.add(Damage.within(boundsOf(relations), true));
        } else {
            end(Phase.OUTDATED, "a partition was truncated");
        }
    }

    private void truncateAll(Change.Origin origin) throws SQLException {
        if (options.truncateEvents()) {
            mending.truncated();
            enqueue(null, new Change('t', null, null, origin));
        } else {
            end(Phase.OUTDATED, "it was truncated, and its topic is to have no truncate events");
        }
    }

    /** Null if some are not known. */
    private List<JsonNode> boundsOf(Set<Long> relations) {
        List<JsonNode> bounds = schema.parts().stream()
                .filter(part -> relations.contains(part.oid()))
                .map(TableSchema.Part::bounds)
                .toList();
        return bounds.isEmpty() || bounds.stream().anyMatch(Objects::isNull) ? null : bounds;
    }

    /** Takes some of the keys that the keeper found to differ. */
    void mend(Command command, long lsn) throws SQLException {
        if (mending.awaits(command.token())) {
            repair(command.keys(), lsn);
            mending.tookKeys(command.last());
        }
    }

    /** Sends the source's present row, or a delete, for each key. */
    void repair(Collection<List<String>> keys, long lsn) throws SQLException {
        int[] key = schema.keyIndexes();
        for (List<String> values : keys) {
            if (ended != null) {
                return;
            }
            String[] keyOnly = new String[schema.columns().size()];
            for (int i = 0; i < key.length; i++) {
                keyOnly[key[i]] = values.get(i);
            }
            String[] row = schema.columns().stream()
                    .map(column -> schema.needs(column) ? Change.UNKNOWN : null)
                    .toArray(String[]::new);
            enqueue(null, new Change('r', keyOnly, row, Change.Origin.now(lsn)));
        }
    }

    /** The keeper, with this snapshot or a later one, found the table as it was. Returns whether that is news. */
    boolean confirm(Snapshot look) {
        return unconfirmed.confirm(look);
    }

    private void enqueue(ColumnMapping mapping, Change change) throws SQLException {
        if (queue.isEmpty()) {
            labels.caughtUp();
            queueIsReplayable = true;
        }
        if (copy != null) {
            copy.tableChanged();
        }
        queue.add(new Backlog.Entry(mapping, change));
        if (queue.batchIsFull()) {
            flush();
        }
    }

    /** Moves to the next schema without a new copy, if the stream bears out what the command takes for harmless. */
    void alter(TableSchema next, Command command, long lsn) throws SQLException {
        if (next.version() != schema.version() + 1 || copy != null && !copy.canFollow(next, command.fill())) {
            end(Phase.OUTDATED, "its schema changed during a copy");
        }
        if (command.truncatedIn() != null && !command.truncatedIn().equals(truncatedIn)) {
            end(Phase.OUTDATED, "it was rewritten, and may have been unlogged for a time");
        }
        boolean sameColumns = schema.hasColumnsOf(next);
        if (!sameColumns && !mending.columnsChanged()) {
            end(Phase.OUTDATED, "its columns changed while it was being mended");
        }
        noteLostPartitions(next, command);
        queueIsReplayable &= queue.isEmpty();
        queue.mappings().forEach(mapping -> mapping.follow(next, command));
        queueIsInDoubt |= !queue.isEmpty()
                && !(command.ambiguous().isEmpty() && command.reread().isEmpty());
        Set<List<String>> written = unconfirmed.take();
        Set<List<String>> doubtful = command.ambiguous().isEmpty() ? Set.of() : written;
        boolean keysAreSure = doubtful != null
                && (doubtful.isEmpty() || next.key().stream().noneMatch(command.ambiguous()::contains));
        if (!keysAreSure || !queue.mappings().allMatch(ColumnMapping::bound) || queue.holdsRepairs() && !sameColumns) {
            end(Phase.OUTDATED, "its schema changed in a way that the stream does not show");
        }
        take(next, writer.serial());
        if (ended == null) {
            LOG.info("{}: its schema is now version {}", next.topic(), next.version());
            // A marker that is yet to be written will have the new schema.
            if (writer.serial() > 0) {
                writer.mark("alter");
            }
            writtenLsn = command.fill().isEmpty() ? writtenLsn : lsn;
            if (copy != null) {
                copy.follow(next, command.fill());
                awaitsToken = false;
            } else if (!command.fill().isEmpty()) {
                copy = new TableCopy(next, source, new Progress.Cursor(false, command.fill(), null));
                LOG.info(
                        "{}: a copy of {} partitions begins",
                        next.topic(),
                        command.fill().size());
            }
            repair(doubtful, lsn);
        }
    }

    /** A partition that was written to after it was detached may have given the table rows outside its bounds. */
    private void noteLostPartitions(TableSchema next, Command command) {
        boolean strayed = schema.parts().stream()
                .anyMatch(part -> next.part(part.oid()) == null && unconfirmed.includes(part.oid()));
        if (strayed && schema.keyed()) {
            mending.add(Damage.within(null, false));
        } else if (command.damaged() != null && !command.damaged().isEmpty()) {
            mending.add(Damage.within(command.damaged(), false));
        }
    }

    /** Writes waiting changes for as long as it may. */
    void flush() throws SQLException {
        writeQueue();
        if (mending.damage() != null && ended == null && copy == null && !holdsChanges()) {
            mending.advance(writer.serial(), source);
        }
    }

    private void writeQueue() throws SQLException {
        // Changes may delete rows that a copy's snapshot has yet to send.
        boolean behindCopy = copy != null && copy.holdsSnapshot() && !copy.read();
        // A standby would never catch up with a table whose changes went on being written.
        behindCopy |= copy != null && copy.readsStandby() && System.currentTimeMillis() < flushAt;
        if (queue.isEmpty() || behindCopy || queue.needsLookups() && buffer.overflowing()) {
            return;
        }
        attempt(() -> {
            Obstacle obstacle;
            do {
                obstacle = queue.writeBatch(labels, enricher, filter, this::write);
            } while (obstacle == Obstacle.NONE && !queue.isEmpty() && !buffer.full());
            blocked = obstacle == Obstacle.UNMAPPED_RELATION || obstacle == Obstacle.UNDESCRIBED_LABEL;
            if (obstacle == Obstacle.RENAMED_LABEL) {
                end(Phase.OUTDATED, "a label of an enum may have been renamed after it was used");
            }
        });
        queueIsInDoubt &= !queue.isEmpty();
        flushAt = queue.isEmpty() && copy != null ? Long.MAX_VALUE : 0;
        if (readAhead) {
            aheadUntil = source.presentLsn();
            readAhead = false;
        }
    }

    private void write(Change change) {
        // The row that readers have under the old key may then be a later one, which no change would mend.
        boolean isUnsure = (copy != null || aheadUntil != null || readAhead)
                && !change.unchanged().isEmpty()
                && writer.movesRow(change);
        // Under a filter, or after a gap, readers may not have had the row at all.
        isUnsure |= (schema.rowFilter() != null || mending.damage() != null)
                && !change.unchanged().isEmpty();
        writtenLsn = Math.max(writtenLsn, change.origin().lsn());
        readAhead |= isUnsure || change.op() == 'r' || queueIsInDoubt;
        writer.write(change, !isUnsure);
    }

    boolean isIdle() {
        return queue.isEmpty() && copy == null && !mending.hasWork();
    }

    /** Whether its progress and its standing stay as they are until its next event or command. */
    boolean isAtRest() {
        return isIdle() && replayFrom == null && (ended != null || aheadUntil == null && mending.damage() == null);
    }

    boolean wantsToRead() {
        return copy != null && !awaitsToken && replayFrom == null && System.currentTimeMillis() >= retryAt;
    }

    @Override
    public long readSlice(int mostRows, long lsn, Signer signer) throws SQLException {
        long before = rowsCopied;
        attempt(() -> {
            copy.readSlice(mostRows, lsn, writtenLsn, (row, origin) -> {
                rowsCopied++;
                if (row == null) {
                    return;
                }
                if (!labels.knows(row)) {
                    throw new SQLException("an enum has a new label", SourceDatabase.REPLACED);
                }
                writer.writeCopied(row, origin);
            });
            flushAt = Math.min(flushAt, System.currentTimeMillis() + STANDBY_TURN_MILLIS);
            if (copy.read()) {
                source.send(signer.sign(Json.write(Command.settle(options.epoch(), copy.token(), schema.id()))));
                awaitsToken = true;
            }
        });
        return rowsCopied - before;
    }

    @Override
    public void readAhead(int mostRows, long lsn) throws SQLException {
        attempt(() -> copy.readAhead(mostRows, lsn));
    }

    /** Whether a slice may be written now: it must not overtake changes that are older than it. */
    @Override
    public boolean readyForSlice() {
        return wantsToRead() && (queue.isEmpty() || !schema.copiedByRanges() || copy.readsStandby() && flushAt > 0);
    }

    void settle(String token) throws SQLException {
        if (copy == null || !copy.token().equals(token)) {
            return;
        }
        flush();
        if (copy != null) {
            if (copy.whole) {
                writer.mark("end");
            }
            // The stream would bring the changes that the snapshot saw too.
            queueIsReplayable &= !copy.holdsSnapshot();
            LOG.info("{}: its copy ends, with {} rows copied", schema.topic(), rowsCopied);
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
            if (!blocked && heldFor != null) {
                logHeld(null);
            }
        } catch (SQLException e) {
            recover(e);
        } catch (TableFault e) {
            source.abandonRead();
            end(Phase.FAILED, e.getMessage());
        } catch (RuntimeException e) {
            // Its message may quote a hidden value.
            LOG.error("Cannot write {}: {} at {}", schema.topic(), e.getClass().getName(), e.getStackTrace());
            source.abandonRead();
            end(Phase.FAILED, "a row could not be written (" + e.getClass().getSimpleName() + ")");
        }
        if (blocked) {
            logHeld("the keeper has yet to describe a change of its schema");
            retryAt = System.currentTimeMillis() + RETRY_MILLIS;
        }
    }

    private void recover(SQLException e) throws SQLException {
        boolean gaveWay = source.gaveWay() || copy != null && copy.gaveWay();
        if (!gaveWay && SourceDatabase.isOutage(e)) {
            throw e;
        }
        if (!(e instanceof Standby.Unready)) {
            source.abandonRead();
        }
        blocked = !gaveWay && SCHEMA_CHANGED.contains(e.getSQLState());
        if (!gaveWay && !blocked && !PASSING.contains(e.getSQLState())) {
            // Postgres's message may quote a value, so the log gets only its code.
            LOG.warn("{}: {}, since reading it failed with SQLSTATE {}", schema.topic(), Phase.FAILED, e.getSQLState());
            stop(
                    Phase.FAILED,
                    "reading it failed: " + e.getMessage().lines().findFirst().orElse(""));
        } else if (copy != null && copy.holdsSnapshot() && !copy.read()) {
            end(Phase.INTERRUPTED, gaveWay ? "its copy gave way to another session" : "its copy was cut short");
        } else if (copy != null) {
            copy.close();
        }
        if (!blocked) {
            String met = e instanceof Standby.Unready ? e.getMessage() : "its read met SQLSTATE " + e.getSQLState();
            logHeld(gaveWay ? "its read gave way to another session" : met);
        }
        retryAt = System.currentTimeMillis() + RETRY_MILLIS;
    }

    /** `why` is null once it goes on. */
    private void logHeld(String why) {
        if (ended == null && !Objects.equals(why, heldFor)) {
            LOG.info("{}: {}", schema.topic(), why == null ? "no longer held" : "held, since " + why);
        }
        heldFor = why;
    }

    void tooLarge() {
        end(Phase.FAILED, TableFault.tooLarge(options.maxChangeBytes()).getMessage());
    }

    void unfollow() {
        LOG.info("{}: no longer followed", schema.topic());
        stop(Phase.FAILED, "it is no longer followed");
    }

    /** No more changes are written until the next copy. `why` is logged, and so must quote no value. */
    void end(Phase phase, String why) {
        if (ended == null) {
            LOG.warn("{}: {}, since {}", schema.topic(), phase, why);
        }
        stop(phase, why);
    }

    private void stop(Phase phase, String why) {
        if (ended == null) {
            ended = phase;
            reason = why;
            replayFrom = null;
            close();
        }
        // Where the slot is ahead of the saved state, Kafka may have lost that state's end, and its serials with it.
        mending.ended(phase == Phase.INTERRUPTED);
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
