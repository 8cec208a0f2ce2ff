package cdcctl.connect.stream;

import cdcctl.connect.model.TableSchema;
import java.util.Arrays;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Stream;

/** The columns that a relation had at one place in the stream, as pgoutput gave them in the transaction `xid`. */
public record Relation(long oid, long xid, boolean fullIdentity, List<Attribute> attributes) {
    static final int ABSENT = -1;

    public record Attribute(String name, long typeOid, int typeModifier, boolean identity) {
        boolean matches(TableSchema.Column column) {
            return typeOid == column.typeOid() && typeModifier == column.typeModifier();
        }
    }

    /**
     * For each column of `now`, its place in this relation's rows; null if that is not certain.
     * The relation may date from anywhere between the schemas `before` and `now`.
     *
     * <p>Names can pass from column to column, but columns never move, and new ones come last. So what the
     * names say must fit that order. Unless a column was dropped, no other reading then does.
     */
    int[] bind(TableSchema before, TableSchema now) {
        int[] places = new int[now.columns().size()];
        Arrays.fill(places, ABSENT);
        List<Integer> order = Stream.concat(before.order(oid).stream(), now.order(oid).stream())
                .distinct()
                .toList();
        int next = 0;
        for (int place = 0; place < attributes.size(); place++) {
            Attribute attribute = attributes.get(place);
            TableSchema.Column named = find(now, before, column -> column.name().equals(attribute.name()));
            if (named == null || find(now, before, c -> c.number() == named.number() && attribute.matches(c)) == null) {
                return null;
            }
            int rank = order.indexOf(named.number());
            if (rank < next || order.subList(next, rank).stream().anyMatch(skipped -> isStreamed(now, skipped))) {
                return null;
            }
            next = rank + 1;
            int index = now.indexOf(named.number());
            if (index >= 0) {
                places[index] = place;
            }
        }
        boolean complete = order.subList(next, order.size()).stream()
                .noneMatch(lacking -> isStreamed(now, lacking) && before.indexOf(lacking) >= 0);
        return complete && singlesOutRows(places, before, now) ? places : null;
    }

    private static boolean isStreamed(TableSchema schema, int number) {
        int index = schema.indexOf(number);
        return index >= 0
                && !schema.columns().get(index).generated()
                && !schema.columns().get(index).unpublished();
    }

    private boolean singlesOutRows(int[] places, TableSchema before, TableSchema now) {
        if (!now.keyed()) {
            return fullIdentity;
        }
        boolean carriesKey = fullIdentity
                || Arrays.stream(now.keyIndexes())
                        .allMatch(i ->
                                places[i] != ABSENT && attributes.get(places[i]).identity());
        boolean isKey = !fullIdentity
                && attributes.stream().filter(Attribute::identity).count()
                        == now.key().size();
        // Under a wider identity the key may not have been unique. The keeper rules that out where it saw one.
        return carriesKey && (isKey || !before.identityIsKey() || !now.identityIsKey());
    }

    /** Whether it has all the columns of both schemas, or only those that they share: its places are then sure. */
    boolean isUnambiguous(TableSchema before, TableSchema now) {
        long shared = now.columns().stream()
                .filter(column -> before.indexOf(column.number()) >= 0)
                .count();
        boolean allStreamed = before.columns().stream().noneMatch(column -> column.generated() || column.unpublished());
        return attributes.size() == before.columns().size() + now.columns().size() - shared
                || allStreamed && attributes.size() == shared;
    }

    private static TableSchema.Column find(TableSchema first, TableSchema second, Predicate<TableSchema.Column> test) {
        return first.columns().stream()
                .filter(test)
                .findFirst()
                .or(() -> second.columns().stream().filter(test).findFirst())
                .orElse(null);
    }
}
