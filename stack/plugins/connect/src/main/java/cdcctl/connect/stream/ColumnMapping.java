package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.Command;
import cdcctl.connect.model.TableSchema;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Puts the values of a relation's rows in the order of its table's present schema. */
public final class ColumnMapping {
    private static final int DOUBTED = -2;

    public final Relation relation;
    private TableSchema schema;
    private int[] places;
    private boolean keyIsStreamed;
    private boolean needsLookups;

    public ColumnMapping(Relation relation, TableSchema schema) {
        this.relation = relation;
        take(schema, relation.bind(schema, schema));
    }

    private void take(TableSchema next, int[] nextPlaces) {
        schema = next;
        places = nextPlaces;
        if (places != null) {
            keyIsStreamed = schema.keyed() && Arrays.stream(schema.keyIndexes()).allMatch(i -> places[i] >= 0);
            needsLookups = IntStream.range(0, places.length).anyMatch(i -> Change.UNKNOWN.equals(standIn(i, true)));
        }
    }

    /** False while the relation has columns that the keeper has not described. */
    public boolean bound() {
        return places != null;
    }

    boolean needsLookups() {
        return needsLookups;
    }

    /** Moves to the next schema. Values whose places or whose text the command leaves in doubt are looked up. */
    public void follow(TableSchema next, Command alter) {
        if (next == schema) {
            return;
        }
        int[] former = places;
        int[] moved = former == null
                ? relation.bind(schema, next)
                : next.columns().stream()
                        .mapToInt(column -> schema.indexOf(column.number()))
                        .map(index -> index < 0 ? Relation.ABSENT : former[index])
                        .toArray();
        if (moved == null) {
            take(next, null);
            return;
        }
        int[] doubted = IntStream.concat(
                        indexes(next, relation.isUnambiguous(schema, next) ? List.of() : alter.ambiguous()),
                        indexes(next, alter.reread()).filter(i -> moved[i] >= 0))
                .toArray();
        Arrays.stream(doubted).forEach(i -> moved[i] = DOUBTED);
        take(next, moved);
        if (doubted.length > 0 && !keyIsStreamed) {
            take(next, null);
        }
    }

    private static IntStream indexes(TableSchema schema, List<Integer> numbers) {
        return numbers.stream().mapToInt(schema::indexOf);
    }

    /** The key of a row of this relation; null if the stream has none. */
    List<String> key(String[] values) {
        return keyIsStreamed
                ? Arrays.stream(schema.keyIndexes())
                        .mapToObj(i -> values[places[i]])
                        .toList()
                : null;
    }

    /** Whether updates and deletes have the former values of these columns, or show that they are the same. */
    boolean identityHas(int[] indexes) {
        return !schema.keyed()
                || Arrays.stream(indexes)
                        .allMatch(i -> places[i] >= 0
                                && (relation.fullIdentity()
                                        || relation.attributes().get(places[i]).identity()));
    }

    Change arrange(Change change) {
        String[] after = arrange(change.after(), true);
        List<Integer> unchanged = List.of();
        if (Change.holds(after, Change.UNKNOWN)) {
            unchanged = IntStream.range(0, places.length)
                    .filter(i -> places[i] >= 0 && Change.UNKNOWN.equals(after[i]))
                    .mapToObj(i -> schema.columns().get(i).number())
                    .toList();
        }
        // Without all of its inputs, a generated value cannot be worked out.
        if (keyIsStreamed
                && Change.holds(after, Change.GENERATED)
                && (Change.holds(after, Change.UNKNOWN) || change.lacksValues())) {
            Arrays.setAll(after, i -> Change.GENERATED.equals(after[i]) ? Change.UNKNOWN : after[i]);
        }
        return new Change(change.op(), arrange(change.before(), false), after, change.origin(), unchanged);
    }

    private String[] arrange(String[] values, boolean after) {
        if (values == null) {
            return null;
        }
        String[] row = new String[places.length];
        for (int i = 0; i < row.length; i++) {
            if (places[i] >= 0) {
                // No excluded value is worth a look-up.
                boolean needless = Change.UNKNOWN.equals(values[places[i]])
                        && !schema.needs(schema.columns().get(i));
                row[i] = needless ? null : values[places[i]];
            } else if (after || relation.fullIdentity()) {
                row[i] = standIn(i, after);
            }
        }
        return row;
    }

    /** What a whole row gets for a column that the stream does not give; null for one that it does. */
    private String standIn(int index, boolean after) {
        TableSchema.Column column = schema.columns().get(index);
        if (places[index] >= 0 || column.excluded()) {
            return null;
        }
        if (places[index] == Relation.ABSENT && !column.generated()) {
            return column.missing();
        }
        // The keeper stops a table for which there is neither a sure way to work it out, nor a key to find it by.
        if (!keyIsStreamed || column.generated() && column.reproducible()) {
            return Change.GENERATED;
        }
        return after ? Change.UNKNOWN : null;
    }
}
