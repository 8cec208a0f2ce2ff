package cdcctl.connect;

import cdcctl.connect.copy.CopyScheduler;
import cdcctl.connect.model.CaptureConfig;
import cdcctl.connect.model.Change;
import cdcctl.connect.model.Command;
import cdcctl.connect.model.Json;
import cdcctl.connect.model.Progress;
import cdcctl.connect.model.Progress.Phase;
import cdcctl.connect.model.Signer;
import cdcctl.connect.model.Snapshot;
import cdcctl.connect.model.StreamPlace;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.output.CommitLog;
import cdcctl.connect.output.OffsetStore;
import cdcctl.connect.output.RecordBuffer;
import cdcctl.connect.source.ServerEncoding;
import cdcctl.connect.source.SourceDatabase;
import cdcctl.connect.stream.PgOutputMessage;
import cdcctl.connect.stream.Relation;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.LongStream;
import org.apache.kafka.connect.source.SourceRecord;
import org.postgresql.replication.LogSequenceNumber;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Hands Debezium's events and the keeper's commands to their tables, and saves where each poll ended. */
final class EventDispatcher implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(EventDispatcher.class);
    private static final int FEW_TABLES = 100;
    private static final int FEW_RECORDS = 1000;
    private static final long GATHER_MILLIS = 50;

    private final CaptureConfig options;
    private final SourceDatabase source;
    private final OffsetStore offsetStore;
    private final ServerEncoding encoding;
    private final Signer signer;
    private final CopyScheduler copies;
    private final RecordBuffer buffer = new RecordBuffer();
    private final CommitLog commits = new CommitLog();
    private final Deque<PgOutputMessage> events = new ArrayDeque<>();
    private final Map<Integer, TableCapture> tables = new LinkedHashMap<>();
    // A poll's cost follows these: the tables that are not at rest, and those touched since the last commit record.
    private final Set<TableCapture> active = new LinkedHashSet<>();
    private final Set<TableCapture> unmarked = new HashSet<>();
    private final Map<Long, TableCapture> tableOfRelation = new HashMap<>();
    private final Map<Long, Relation> relations = new HashMap<>();
    private final Map<Integer, Progress> savedProgress = new HashMap<>();
    private final List<OffsetStore.Entry> unsaved = new ArrayList<>();
    private final List<String> replies = new ArrayList<>();
    // The relations that were described since the last other message.
    private final List<Long> described = new ArrayList<>();

    private OffsetStore.Position saved;
    private Change.Origin transaction;
    // All before it has been routed. The stream begins earlier where a table held changes at the last stop.
    private long lsn;
    private final long startLsn;
    private boolean replaying;
    private boolean hasNewTable;
    private boolean wasSmall;
    // Whether this poll has had a change of any table.
    private boolean hasChanges;
    // Of the newest commit that any routed message belongs to.
    private long newestLsn;
    private long seen;
    private long alreadySent;
    // Whether the last message was a commit, and how many more are among the events.
    private boolean atCommit;
    private long commitsWaiting;

    EventDispatcher(CaptureConfig options, SourceDatabase source, OffsetStore offsetStore) throws SQLException {
        this.options = options;
        this.source = source;
        this.offsetStore = offsetStore;
        this.encoding = new ServerEncoding(source.shared()::value);
        this.signer = new Signer(options.secret());
        this.copies = new CopyScheduler(options.copyRowsPerSecond(), buffer::full, signer);
        saved = offsetStore.loadPosition();
        long confirmed = source.confirmedLsn(options.slot(), saved == null ? 0 : saved.lsn());
        boolean gap = saved == null || Long.compareUnsigned(confirmed, saved.replayLsn()) > 0;
        lsn = gap ? Math.max(confirmed, saved == null ? 0 : saved.lsn()) : saved.lsn();
        startLsn = gap ? lsn : saved.replayLsn();
        replaying = !gap;
        alreadySent = gap ? 0 : saved.sent();
        if (!gap) {
            saved.unseen().forEach(source::streamed);
        }
        for (OffsetStore.SavedTable stored : offsetStore.loadTables()) {
            TableCapture table =
                    TableCapture.resumed(stored, saved == null ? lsn : saved.readLsn(), options, source, buffer);
            if (gap) {
                table.end(Phase.LOST, "the replication slot let go of changes that Kafka does not have");
            }
            tables.put(stored.schema().id(), table);
            savedProgress.put(stored.schema().id(), stored.progress());
        }
        tables.values().forEach(this::touch);
        indexRelations();
        LOG.info(
                "Streaming from {}, with {} tables",
                LogSequenceNumber.valueOf(startLsn).asString(),
                tables.size());
    }

    long startLsn() {
        return startLsn;
    }

    boolean wantsEvents() {
        return events.isEmpty();
    }

    /** Whether only an event can give it work. */
    boolean isIdle() {
        return active.stream().allMatch(TableCapture::isIdle);
    }

    /** Readers of many topics fetch seldom anyway, so a small poll may wait for more, and spare Kafka a transaction. */
    long gatherMillis() {
        return tables.size() > FEW_TABLES && wasSmall ? GATHER_MILLIS : 0;
    }

    void accept(List<PgOutputMessage> batch) {
        for (PgOutputMessage message : batch) {
            events.add(message);
            commitsWaiting += message.kind() == PgOutputMessage.Kind.COMMIT ? 1 : 0;
        }
    }

    List<SourceRecord> step() throws SQLException {
        // What the last poll had no room for comes first, so that it cannot pile up.
        flush();
        // A poll ends between two transactions where it can, so that readers need not wait for the next.
        while (!wantsEvents() && !(atCommit ? buffer.nearlyFull() : buffer.full())) {
            route(events.removeFirst());
        }
        flush();
        markCommit();
        active.stream().filter(table -> !table.isAtRest()).forEach(unmarked::add);
        copies.run(active, Math.max(lsn, newestLsn), hasChanges);
        hasChanges = false;
        return records();
    }

    /** Comes before anything that may change it. It may be null. */
    private TableCapture touch(TableCapture table) {
        if (table != null && unmarked.add(table)) {
            active.add(table);
        }
        return table;
    }

    private void flush() throws SQLException {
        for (TableCapture table : active) {
            if (!table.isAtRest()) {
                unmarked.add(table);
                table.flush();
            }
        }
    }

    private void markCommit() throws SQLException {
        if (atCommit) {
            flush();
            Map<String, CommitLog.Standing> standings = new LinkedHashMap<>();
            active.forEach(table -> standings.put(table.schema().topic(), table.standing(newestLsn)));
            commits.mark(standings);
            unmarked.clear();
        }
    }

    private void committed(PgOutputMessage commit) {
        seen = 0;
        if (commit.lsn() < lsn) {
            return;
        }
        lsn = commit.endLsn();
        alreadySent = 0;
        endReplay();
        // With a new slot, readers' tables have missed changes, and must not seem to stand at this commit.
        if (commit.kind() == PgOutputMessage.Kind.COMMIT && !tables.isEmpty()) {
            atCommit = true;
            commits.committed(commit.lsn(), commit.commitMicros());
        }
    }

    private void route(PgOutputMessage message) throws SQLException {
        if (message.kind() == PgOutputMessage.Kind.EMPTY) {
            committed(message);
            return;
        }
        if (message.kind() == PgOutputMessage.Kind.BEGIN) {
            // Before a command, which may end a table; and before a transaction whose end is not in sight.
            if (commitsWaiting == 0 || events.getFirst().kind() == PgOutputMessage.Kind.COMMAND) {
                markCommit();
            }
            atCommit = false;
            newestLsn = message.lsn();
            transaction = message.begun();
            source.streamed(transaction.xid());
            return;
        }
        if (message.kind() == PgOutputMessage.Kind.COMMIT) {
            commitsWaiting--;
            committed(message);
            return;
        }
        if (message.kind() == PgOutputMessage.Kind.RELATION) {
            // Not counted: Postgres sends these again after a restart, and when it likes.
            Relation relation = message.relation(transaction.xid(), encoding);
            relations.put(relation.oid(), relation);
            described.add(relation.oid());
            return;
        }
        if (++seen > alreadySent && message.lsn() >= lsn) {
            endReplay();
        }
        if (!replaying && described.size() == 2 && message.kind() != PgOutputMessage.Kind.TRUNCATE) {
            checkPartition(touch(tableOfRelation.get(described.get(0))), touch(tableOfRelation.get(described.get(1))));
        }
        described.clear();
        route(message, new Change.Origin(transaction.xid(), message.lsn(), transaction.millis(), seen));
    }

    private void endReplay() {
        if (replaying) {
            replaying = false;
            active.forEach(TableCapture::replayEnded);
        }
    }

    private boolean takes(TableCapture table, Change.Origin origin) {
        return touch(table) != null && (!replaying || table.takesAgain(origin.place()));
    }

    /**
     * Before a change that is published through a root, the root is described and then its partition.
     * The keeper may never see that partition there, since it can be gone again by the next look.
     */
    private static void checkPartition(TableCapture ofRoot, TableCapture ofPartition) {
        if (ofRoot != ofPartition && ofRoot != null) {
            ofRoot.end(Phase.OUTDATED, "it has a new partition, whose changes are published through its root");
        }
        if (ofRoot != ofPartition && ofPartition != null) {
            ofPartition.end(Phase.OUTDATED, "its changes were published as another table's");
        }
    }

    private void route(PgOutputMessage message, Change.Origin origin) throws SQLException {
        if (message.kind() == PgOutputMessage.Kind.TRUNCATE) {
            Set<Long> oids = message.truncated();
            for (TableCapture table : oids.stream()
                    .map(tableOfRelation::get)
                    .distinct()
                    .filter(each -> takes(each, origin))
                    .toList()) {
                table.truncate(oids, origin);
            }
        } else if (message.kind() == PgOutputMessage.Kind.COMMAND) {
            Command command = signer.open(message.command())
                    .map(body -> Json.read(body, Command.class))
                    .orElse(null);
            if (command != null
                    && !replaying
                    && command.epoch().equals(options.epoch())
                    && command.countsIn(origin.xid())) {
                execute(command);
            }
        } else {
            hasChanges = true;
            Long oid = message.oid();
            TableCapture table = tableOfRelation.get(oid);
            if (!takes(table, origin)) {
                return;
            }
            if (message.kind() == PgOutputMessage.Kind.OVERSIZE) {
                table.tooLarge();
            } else {
                table.change(relations.get(oid), message.change(origin, encoding));
            }
        }
    }

    private void execute(Command command) throws SQLException {
        TableCapture table = touch(tables.get(command.table()));
        TableSchema schema = command.shape() instanceof ObjectNode described ? TableSchema.parse(described) : null;
        // The keeper may send a schema twice; each counts once.
        boolean news = schema != null
                && (table == null || schema.version() > table.schema().version());
        if (command.type().equals("barrier")) {
            flush();
            Snapshot look = Snapshot.parse(command.snapshot());
            Set<Integer> pending = Set.copyOf(command.pending());
            tables.values().stream()
                    .filter(t -> !pending.contains(t.schema().id()))
                    .filter(t -> t.confirm(look))
                    .forEach(this::touch);
            Map<Integer, Progress> all = new LinkedHashMap<>();
            tables.forEach((id, each) -> all.put(id, each.progress()));
            replies.add(Json.write(Map.of("token", command.token(), "tables", all)));
        } else if (command.type().equals("copy") && news) {
            boolean first =
                    table == null ? schema.generation() == 1 : table.progress().serial() == 0;
            replace(TableCapture.copying(schema, first, newestLsn, options, source, buffer));
        } else if (command.type().equals("resume") && news) {
            replace(TableCapture.afterGap(schema, former(table, command), options, source, buffer));
        } else if (table != null) {
            table.flush();
            execute(command, schema, table, news);
        }
    }

    private OffsetStore.SavedTable former(TableCapture table, Command resume) {
        if (table != null) {
            return new OffsetStore.SavedTable(table.schema(), table.progress());
        }
        return resume.formerEpoch() == null ? null : offsetStore.loadFormer(resume.formerEpoch(), resume.table());
    }

    private void replace(TableCapture next) {
        TableCapture former = tables.put(next.schema().id(), touch(next));
        if (former != null) {
            former.close();
            active.remove(former);
        }
        hasNewTable |= former == null;
        schemaChanged(next.schema());
    }

    private void execute(Command command, TableSchema schema, TableCapture table, boolean news) throws SQLException {
        if (command.type().equals("alter") && news) {
            table.alter(schema, command, newestLsn);
            schemaChanged(schema);
        } else if (command.type().equals("settle")) {
            table.settle(command.token());
        } else if (command.type().equals("repair")
                && schema.version() == table.schema().version()) {
            table.repair(command.keys(), newestLsn);
        } else if (command.type().equals("mend")) {
            table.mend(command, newestLsn);
        } else if (command.type().equals("stop")) {
            table.unfollow();
            indexRelations();
        }
    }

    private void schemaChanged(TableSchema schema) {
        unsaved.add(offsetStore.of(schema));
        for (TableSchema.Part part : schema.parts()) {
            TableCapture former = tableOfRelation.get(part.oid());
            if (former != null && former.schema().id() != schema.id()) {
                touch(former).end(Phase.OUTDATED, "its rows now belong to another table");
            }
        }
        indexRelations();
    }

    private void indexRelations() {
        tableOfRelation.clear();
        for (TableCapture table : tables.values()) {
            if (!table.progress().phase().ended()) {
                tableOfRelation.put(table.schema().oid(), table);
                table.schema().parts().forEach(part -> tableOfRelation.put(part.oid(), table));
            }
        }
    }

    private OffsetStore.Position position() throws SQLException {
        long replayLsn = active.stream()
                .map(TableCapture::heldFrom)
                .filter(Objects::nonNull)
                .mapToLong(StreamPlace::lsn)
                .reduce(lsn, Math::min);
        // A commit's own record must be there too.
        long readLsn = LongStream.of(lsn, newestLsn + 1, source.readLsn(), saved == null ? 0 : saved.readLsn())
                .reduce(0, Math::max);
        long sent = replaying ? alreadySent : seen;
        return new OffsetStore.Position(lsn, sent, List.copyOf(source.unseen()), replayLsn, readLsn);
    }

    private List<SourceRecord> records() throws SQLException {
        if (hasNewTable) {
            unsaved.add(offsetStore.index(tables.keySet()));
            hasNewTable = false;
        }
        Map<Integer, OffsetStore.Entry> carried = new HashMap<>();
        List<SourceRecord> records = buffer.take(id -> carried.computeIfAbsent(
                id, table -> offsetStore.of(table, tables.get(table).progress())));
        active.forEach(table -> {
            int id = table.schema().id();
            Progress progress = table.progress();
            if (!progress.equals(savedProgress.put(id, progress)) && !carried.containsKey(id)) {
                unsaved.add(offsetStore.of(id, progress));
            }
        });
        active.removeIf(table -> !unmarked.contains(table) && table.isAtRest());
        OffsetStore.Position position = position();
        if (!position.equals(saved)) {
            unsaved.add(offsetStore.of(position));
            saved = position;
        }
        for (String commit : commits.take()) {
            records.add(RecordBuffer.offsetRecord(offsetStore.of(position), options.commitTopic(), commit));
        }
        replies.forEach(reply ->
                records.add(RecordBuffer.offsetRecord(offsetStore.of(position), options.barrierTopic(), reply)));
        unsaved.forEach(entry -> records.add(RecordBuffer.offsetRecord(entry, options.heartbeatTopic(), "{}")));
        replies.clear();
        unsaved.clear();
        wasSmall = records.size() < FEW_RECORDS;
        return records;
    }

    @Override
    public void close() {
        tables.values().forEach(TableCapture::close);
    }
}
