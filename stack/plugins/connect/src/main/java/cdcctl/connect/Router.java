package cdcctl.connect;

import cdcctl.connect.Progress.Phase;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.sql.SQLException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.apache.kafka.connect.source.SourceRecord;

/** Hands Debezium's events and the keeper's commands to their tables, and saves where each poll ended. */
final class Router implements AutoCloseable {
    private final Options options;
    private final Source source;
    private final Checkpoints checkpoints;
    private final ServerEncoding encoding;
    private final Signer signer;
    private final CopyPacer copies;
    private final Outbox outbox = new Outbox();
    private final Deque<Event> events = new ArrayDeque<>();
    private final Map<Integer, TableStream> tables = new LinkedHashMap<>();
    private final Map<Long, TableStream> tableOfRelation = new HashMap<>();
    private final Map<Long, Relation> relations = new HashMap<>();
    private final Map<Integer, Progress> savedProgress = new HashMap<>();
    private final List<Checkpoints.Entry> unsaved = new ArrayList<>();
    private final List<String> replies = new ArrayList<>();
    // The relations that were described since the last other message.
    private final List<Long> described = new ArrayList<>();

    private Checkpoints.Position saved;
    private Event event;
    private Iterator<Message> unrouted = Collections.emptyIterator();
    private long lsn;
    // Of the newest commit that any routed message belongs to.
    private long newestLsn;
    private long seen;
    private long alreadySent;

    Router(Options options, Source source, Checkpoints checkpoints) throws SQLException {
        this.options = options;
        this.source = source;
        this.checkpoints = checkpoints;
        this.encoding = new ServerEncoding(source.shared());
        this.signer = new Signer(options.secret());
        this.copies = new CopyPacer(options.copyRowsPerSecond(), outbox, signer);
        saved = checkpoints.loadPosition();
        long confirmed = source.confirmedLsn(options.slot(), saved == null ? 0 : saved.lsn());
        boolean gap = saved == null || Long.compareUnsigned(confirmed, saved.lsn()) > 0;
        lsn = gap ? confirmed : saved.lsn();
        alreadySent = gap ? 0 : saved.sent();
        if (!gap) {
            saved.unseen().forEach(source::streamed);
        }
        for (Checkpoints.SavedTable stored : checkpoints.loadTables()) {
            TableStream table = TableStream.resumed(stored, options, source, outbox);
            if (gap) {
                table.end(Phase.LOST, "the replication slot let go of changes that Kafka does not have");
            }
            tables.put(stored.shape().id(), table);
            savedProgress.put(stored.shape().id(), stored.progress());
        }
        indexRelations();
    }

    long lsn() {
        return lsn;
    }

    boolean wantsEvents() {
        return events.isEmpty() && !unrouted.hasNext();
    }

    /** Whether only an event can give it work. */
    boolean isIdle() {
        return tables.values().stream().allMatch(TableStream::isIdle);
    }

    void accept(List<Event> polled) {
        events.addAll(polled);
    }

    List<SourceRecord> step() throws SQLException {
        // What the last poll had no room for comes first, so that it cannot pile up.
        flush();
        while (!wantsEvents() && !outbox.full()) {
            if (unrouted.hasNext()) {
                route(unrouted.next());
            } else {
                open(events.removeFirst());
            }
        }
        flush();
        copies.run(tables.values(), Math.max(lsn, newestLsn));
        return records();
    }

    private void flush() throws SQLException {
        for (TableStream table : tables.values()) {
            table.flush();
        }
    }

    private void open(Event next) {
        event = next;
        unrouted = event.bundle().iterator();
        if (event.committed() != null && event.committed() != lsn) {
            lsn = event.committed();
            seen = 0;
            alreadySent = 0;
        }
        if (unrouted.hasNext()) {
            source.streamed(event.xid());
        }
    }

    private void route(Message message) throws SQLException {
        newestLsn = message.lsn();
        if (message.kind() == Message.Kind.RELATION) {
            // Not counted: Postgres sends these again after a restart, and when it likes.
            Relation relation = message.relation(event.xid(), encoding);
            relations.put(relation.oid(), relation);
            described.add(relation.oid());
            return;
        }
        if (described.size() == 2 && message.kind() != Message.Kind.TRUNCATE) {
            checkPartition(tableOfRelation.get(described.get(0)), tableOfRelation.get(described.get(1)));
        }
        described.clear();
        if (++seen > alreadySent) {
            route(message, new Change.Origin(event.xid(), message.lsn(), event.millis()));
        }
    }

    /**
     * Before a change that is published through a root, the root is described and then its partition.
     * The keeper may never see that partition there, since it can be gone again by the next look.
     */
    private static void checkPartition(TableStream ofRoot, TableStream ofPartition) {
        if (ofRoot != ofPartition && ofRoot != null) {
            ofRoot.end(Phase.OUTDATED, "it has a new partition, whose changes are published through its root");
        }
        if (ofRoot != ofPartition && ofPartition != null) {
            ofPartition.end(Phase.OUTDATED, "its changes were published as another table's");
        }
    }

    private void route(Message message, Change.Origin origin) throws SQLException {
        if (message.kind() == Message.Kind.TRUNCATE) {
            Set<Long> oids = message.truncated();
            for (TableStream table : oids.stream()
                    .map(tableOfRelation::get)
                    .filter(Objects::nonNull)
                    .distinct()
                    .toList()) {
                table.truncate(oids, origin);
            }
        } else if (message.kind() == Message.Kind.COMMAND) {
            Command command = signer.open(message.command())
                    .map(body -> Json.read(body, Command.class))
                    .orElse(null);
            if (command != null && command.epoch().equals(options.epoch()) && command.countsIn(origin.xid())) {
                obey(command);
            }
        } else {
            Long oid = message.oid();
            TableStream table = tableOfRelation.get(oid);
            if (table != null && message.kind() == Message.Kind.OVERSIZE) {
                table.tooLarge();
            } else if (table != null) {
                table.change(relations.get(oid), message.change(origin, encoding));
            }
        }
    }

    private void obey(Command command) throws SQLException {
        TableStream table = tables.get(command.table());
        Shape shape = command.shape() instanceof ObjectNode described ? Shape.parse(described) : null;
        // The keeper may send a shape twice; each counts once.
        boolean news = shape != null
                && (table == null || shape.version() > table.shape().version());
        if (command.type().equals("barrier")) {
            flush();
            Snapshot look = Snapshot.parse(command.snapshot());
            Set<Integer> pending = Set.copyOf(command.pending());
            tables.values().stream()
                    .filter(t -> !pending.contains(t.shape().id()))
                    .forEach(t -> t.confirm(look));
            Map<Integer, Progress> all = new LinkedHashMap<>();
            tables.forEach((id, each) -> all.put(id, each.progress()));
            replies.add(Json.write(Map.of("token", command.token(), "tables", all)));
        } else if (command.type().equals("copy") && news) {
            if (table != null) {
                table.close();
            }
            boolean first =
                    table == null ? shape.generation() == 1 : table.progress().serial() == 0;
            tables.put(shape.id(), TableStream.copying(shape, first, newestLsn, options, source, outbox));
            unsaved.add(checkpoints.index(tables.keySet()));
            reshaped(shape);
        } else if (table != null) {
            table.flush();
            obey(command, shape, table, news);
        }
    }

    private void obey(Command command, Shape shape, TableStream table, boolean news) throws SQLException {
        if (command.type().equals("alter") && news) {
            table.alter(shape, command, newestLsn);
            reshaped(shape);
        } else if (command.type().equals("settle")) {
            table.settle(command.token());
        } else if (command.type().equals("repair")
                && shape.version() == table.shape().version()) {
            table.repair(command.keys(), newestLsn);
        } else if (command.type().equals("stop")) {
            table.end(Phase.FAILED, "it is no longer followed");
            indexRelations();
        }
    }

    private void reshaped(Shape shape) {
        unsaved.add(checkpoints.of(shape));
        for (Shape.Part part : shape.parts()) {
            TableStream former = tableOfRelation.get(part.oid());
            if (former != null && former.shape().id() != shape.id()) {
                former.end(Phase.OUTDATED, "its rows now belong to another table");
            }
        }
        indexRelations();
    }

    private void indexRelations() {
        tableOfRelation.clear();
        for (TableStream table : tables.values()) {
            if (!table.progress().phase().ended()) {
                tableOfRelation.put(table.shape().oid(), table);
                table.shape().parts().forEach(part -> tableOfRelation.put(part.oid(), table));
            }
        }
    }

    private List<SourceRecord> records() throws SQLException {
        Map<Integer, Checkpoints.Entry> carried = new HashMap<>();
        List<SourceRecord> records = outbox.take(id -> carried.computeIfAbsent(
                id, table -> checkpoints.of(table, tables.get(table).progress())));
        tables.forEach((id, table) -> {
            Progress progress = table.progress();
            if (!progress.equals(savedProgress.put(id, progress)) && !carried.containsKey(id)) {
                unsaved.add(checkpoints.of(id, progress));
            }
        });
        var position = new Checkpoints.Position(lsn, Math.max(seen, alreadySent), List.copyOf(source.unseen()));
        if (!position.equals(saved)) {
            unsaved.add(checkpoints.of(position));
            saved = position;
        }
        replies.forEach(reply -> records.add(Outbox.carrier(checkpoints.of(position), options.barrierTopic(), reply)));
        unsaved.forEach(entry -> records.add(Outbox.carrier(entry, options.heartbeatTopic(), "{}")));
        replies.clear();
        unsaved.clear();
        return records;
    }

    @Override
    public void close() {
        tables.values().forEach(TableStream::close);
    }
}
