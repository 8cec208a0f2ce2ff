package cdcctl.flink.query;

import cdcctl.flink.postgres.Lists;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * Gives each group's key and aggregates. For each aggregate, an arriving row has NULL or an item: a packed row of a
 * sort key, a value and a delimiter.
 */
final class Grouping extends BatchingStep {
    private static final Comparator<String[]> ITEM_ORDER = Comparator.<String[], String>comparing(item -> item[0])
            .thenComparing(item -> item[1], Comparator.nullsLast(Comparator.naturalOrder()));

    private final JsonNode aggregates;
    /** The number of rows, the last output, and each aggregate's totals or first item. */
    private final ValueState<Map<String, String>> stored;
    /** For aggregates that totals cannot keep: each item, after its aggregate's number. */
    private final MapState<String, Long> items;

    Grouping(QueryOperator operator, int number, JsonNode step) {
        super(operator, number);
        aggregates = step.get("aggregates");
        stored = valueState("group", Types.MAP(Types.STRING, Types.STRING));
        items = mapState("items", Types.LONG);
    }

    private String function(int number) {
        return aggregates.get(number).get("function").asText();
    }

    @Override
    void apply(String key, Map<Entry, Long> changes) throws Exception {
        Map<String, String> group = Objects.requireNonNullElseGet(stored.value(), HashMap::new);
        long rows = Long.parseLong(group.getOrDefault("rows", "0"));
        Set<Integer> stale = new HashSet<>();
        for (Map.Entry<Entry, Long> change : changes.entrySet()) {
            rows += change.getValue();
            String[] row = Packed.values(change.getKey().row());
            for (int number = 0; number < row.length; number++) {
                if (row[number] != null && !take(group, number, row[number], change.getValue())) {
                    stale.add(number);
                }
            }
        }
        String former = group.get("output");
        String now = rows == 0 ? null : key + Packed.of(results(group, stale));
        if (!Objects.equals(former, now)) {
            emitUnlessNull(former, -1);
            emitUnlessNull(now, 1);
        }
        group.put("rows", Long.toString(rows));
        group.put("output", now);
        stored.update(rows == 0 ? null : group);
    }

    private void emitUnlessNull(String row, long count) throws Exception {
        if (row != null) {
            emit(new Change(row, count));
        }
    }

    /** False if the aggregate must now be worked out from all of its items. */
    private boolean take(Map<String, String> group, int number, String item, long more) throws Exception {
        String function = function(number);
        String[] parts = Packed.values(item);
        if (parts[1] == null && !function.equals("array_agg")) {
            return true;
        }
        boolean isDistinct = aggregates.get(number).get("distinct").asBoolean();
        boolean isTotal = !function.equals("first") && !function.endsWith("_agg");
        long count = isDistinct || !isTotal ? add(items, number + " " + item, more) : 0;
        if (isTotal) {
            totals(group, number).add(parts[1], isDistinct ? Long.signum(count) - Long.signum(count - more) : more);
        } else if (function.equals("first") && more > 0) {
            group.merge(number + "", item, (a, b) -> ITEM_ORDER.compare(Packed.values(a), parts) <= 0 ? a : b);
        } else {
            return function.equals("first") && (count > 0 || !item.equals(group.get(number + "")));
        }
        return true;
    }

    private Totals totals(Map<String, String> group, int number) {
        return new Totals(function(number), aggregates.get(number).get("type").asText(), group, number + " ");
    }

    private String[] results(Map<String, String> group, Set<Integer> stale) throws Exception {
        for (int number : stale) {
            String value = function(number).equals("first") ? first(number) : collected(number);
            group.compute(number + "", (name, former) -> value);
        }
        String[] results = new String[aggregates.size()];
        for (int number = 0; number < results.length; number++) {
            String kept = group.get(number + "");
            results[number] = switch (function(number)) {
                case "first" -> kept == null ? null : Packed.values(kept)[1];
                case "array_agg", "string_agg" -> kept;
                default -> totals(group, number).result();
            };
        }
        return results;
    }

    private static String[] itemOf(int number, String entry) {
        return entry.startsWith(number + " ") ? Packed.values(entry.substring(entry.indexOf(' ') + 1)) : null;
    }

    private String first(int number) throws Exception {
        String[] first = null;
        for (String entry : items.keys()) {
            String[] item = itemOf(number, entry);
            first = item != null && (first == null || ITEM_ORDER.compare(item, first) < 0) ? item : first;
        }
        return first == null ? null : Packed.of(first);
    }

    private String collected(int number) throws Exception {
        boolean isDistinct = aggregates.get(number).get("distinct").asBoolean();
        List<String[]> all = new ArrayList<>();
        for (Map.Entry<String, Long> entry : items.entries()) {
            String[] item = itemOf(number, entry.getKey());
            all.addAll(Collections.nCopies(
                    item == null ? 0 : isDistinct ? 1 : entry.getValue().intValue(), item));
        }
        all.sort(ITEM_ORDER);
        if (all.isEmpty()) {
            return null;
        } else if (function(number).equals("array_agg")) {
            return Lists.text(all.stream().map(item -> item[1]).toList());
        }
        StringBuilder text = new StringBuilder(all.get(0)[1]);
        all.stream()
                .skip(1)
                .forEach(item -> text.append(Objects.toString(item[2], "")).append(item[1]));
        return text.toString();
    }
}
