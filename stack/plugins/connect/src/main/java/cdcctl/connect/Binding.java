package cdcctl.connect;

import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Puts the values of a relation's rows in the order of its table's present shape. */
final class Binding {
    private static final int DOUBTED = -2;

    final Relation relation;
    private Shape shape;
    private int[] places;
    private boolean keyIsStreamed;
    private boolean needsLookups;

    Binding(Relation relation, Shape shape) {
        this.relation = relation;
        take(shape, relation.bind(shape, shape));
    }

    private void take(Shape next, int[] nextPlaces) {
        shape = next;
        places = nextPlaces;
        if (places != null) {
            keyIsStreamed = shape.keyed() && Arrays.stream(shape.keyIndexes()).allMatch(i -> places[i] >= 0);
            needsLookups = IntStream.range(0, places.length).anyMatch(i -> Change.UNKNOWN.equals(standIn(i, true)));
        }
    }

    /** False while the relation has columns that the keeper has not described. */
    boolean bound() {
        return places != null;
    }

    boolean needsLookups() {
        return needsLookups;
    }

    /** Moves to the next shape. Values whose places or whose text the command leaves in doubt are looked up. */
    void follow(Shape next, Command alter) {
        if (next == shape) {
            return;
        }
        int[] former = places;
        int[] moved = former == null
                ? relation.bind(shape, next)
                : next.columns().stream()
                        .mapToInt(column -> shape.indexOf(column.number()))
                        .map(index -> index < 0 ? Relation.ABSENT : former[index])
                        .toArray();
        if (moved == null) {
            take(next, null);
            return;
        }
        int[] doubted = IntStream.concat(
                        indexes(next, relation.isUnambiguous(shape, next) ? List.of() : alter.ambiguous()),
                        indexes(next, alter.reread()).filter(i -> moved[i] >= 0))
                .toArray();
        Arrays.stream(doubted).forEach(i -> moved[i] = DOUBTED);
        take(next, moved);
        if (doubted.length > 0 && !keyIsStreamed) {
            take(next, null);
        }
    }

    private static IntStream indexes(Shape shape, List<Integer> numbers) {
        return numbers.stream().mapToInt(shape::indexOf);
    }

    /** The key of a row of this relation; null if the stream has none. */
    List<String> key(String[] values) {
        return keyIsStreamed
                ? Arrays.stream(shape.keyIndexes())
                        .mapToObj(i -> values[places[i]])
                        .toList()
                : null;
    }

    Change arrange(Change change) {
        return new Change(change.op(), arrange(change.before(), false), arrange(change.after(), true), change.origin());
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
                        && shape.columns().get(i).excluded();
                row[i] = needless ? null : values[places[i]];
            } else if (after || relation.fullIdentity()) {
                row[i] = standIn(i, after);
            }
        }
        return row;
    }

    /** What a whole row gets for a column that the stream does not give; null for one that it does. */
    private String standIn(int index, boolean after) {
        Shape.Column column = shape.columns().get(index);
        if (places[index] >= 0 || column.excluded()) {
            return null;
        }
        if (places[index] == Relation.ABSENT && !column.generated()) {
            return column.missing();
        }
        // The stored value, if there is a key to find it by. The keeper stops a table that has no other way.
        if (!keyIsStreamed) {
            return Change.GENERATED;
        }
        return after ? Change.UNKNOWN : column.reproducible() ? Change.GENERATED : null;
    }
}
