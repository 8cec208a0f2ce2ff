package cdcctl.flink.query;

import cdcctl.flink.postgres.SqlError;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Filters rows, and works out their next values and key. It may also give a row for each element of an array. */
final class Projection extends Step {
    private final JsonNode step;
    private final Expression where;
    private final Expression unnest;
    private final List<Expression> select;
    private final List<Expression> keys;

    Projection(QueryOperator operator, JsonNode step) {
        super(operator);
        this.step = step;
        where = step.has("where") ? Expressions.of(step.get("where")) : null;
        unnest = step.has("unnest") ? Expressions.of(step.get("unnest")) : null;
        select = Expressions.all(step.get("select"));
        keys = Expressions.all(step.get("keys"));
    }

    @Override
    void accept(Change change) throws Exception {
        for (Change next : projected(change)) {
            emit(next);
        }
    }

    private List<Change> projected(Change change) throws Exception {
        String[] row = Packed.values(change.row());
        try {
            if (where != null && !where.holds(row)) {
                return List.of();
            }
            String values = Packed.of(Expressions.texts(select, row));
            String key = Packed.of(Expressions.texts(keys, row));
            int side = step.get("side").asInt();
            return (unnest == null ? List.of("") : elements(row))
                    .stream()
                            .map(ending -> new Change(key, side, values + ending, change.count()))
                            .toList();
        } catch (SqlError error) {
            operator.fail(Failures.describe(error, step.get("identity"), row), change.count());
            return List.of();
        }
    }

    /** Each with its number. */
    private List<String> elements(String[] row) {
        List<String> elements = new ArrayList<>();
        for (Object item : unnest.value(row) instanceof List<?> items ? items : List.of()) {
            elements.add(Packed.of(unnest.type().element().write(item), Integer.toString(elements.size() + 1)));
        }
        return elements.isEmpty() && step.get("outer").asBoolean() ? List.of(Packed.nulls(2)) : elements;
    }
}
