package cdcctl.flink.query;

import cdcctl.flink.postgres.Casts;
import cdcctl.flink.postgres.Ordering;
import cdcctl.flink.postgres.SqlError;
import cdcctl.flink.postgres.Timestamps;
import cdcctl.flink.postgres.Type;
import java.time.DateTimeException;
import java.time.ZoneId;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.IntPredicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Builds the expressions of a plan. Their operations are those of Python's `expression` module. */
final class Expressions {
    private Expressions() {}

    static Stream<JsonNode> items(JsonNode list) {
        return StreamSupport.stream(list.spliterator(), false);
    }

    static Type type(JsonNode type) {
        return new Type(
                type.get("name").asText(),
                type.has("element") ? type(type.get("element")) : null,
                items(type.path("labels")).map(JsonNode::asText).toList());
    }

    static List<Expression> all(JsonNode list) {
        return items(list).map(Expressions::of).toList();
    }

    static String[] texts(List<Expression> expressions, String[] row) {
        return expressions.stream().map(each -> each.text(row)).toArray(String[]::new);
    }

    static Expression of(JsonNode node) {
        Type type = type(node.get("type"));
        Function<String[], Object> body =
                body(node.get("op").asText(), type, all(node.path("args")), node.path("detail"));
        Function<String[], Object> checked = row -> {
            try {
                return body.apply(row);
            } catch (ArithmeticException | DateTimeException beyondRange) {
                throw new SqlError("a value is out of range for type " + type.name());
            }
        };
        return new Expression(
                type,
                checked,
                node.get("op").asText().equals("column") ? node.get("detail").asInt() : -1);
    }

    private static Function<String[], Object> body(String op, Type type, List<Expression> args, JsonNode detail) {
        Expression first = args.isEmpty() ? null : args.get(0);
        return switch (op) {
            case "column" -> row -> type.read(row[detail.asInt()]);
            case "constant" -> {
                Object value = type.read(detail.textValue());
                yield row -> value;
            }
            case "fail" ->
                row -> {
                    throw new SqlError(detail.asText());
                };
            case "call" -> new Call(detail.asText(), type, args);
            case "cast", "output" -> {
                ZoneId zone = Timestamps.zone(detail.asText());
                yield op.equals("cast")
                        ? row -> Casts.cast(first.value(row), first.type(), type, zone)
                        : row -> Casts.output(first.value(row), first.type(), zone);
            }
            case "compare" -> comparison(detail.asText(), first, args.get(1));
            case "and", "or" -> row -> junction(op.equals("or"), args, each -> each.value(row));
            case "any", "all" -> quantified(op.equals("any"), first, args.get(1), of(detail));
            case "not" -> row -> first.value(row) instanceof Boolean truth ? !truth : null;
            case "is_null" -> row -> (first.column() >= 0 ? first.text(row) : first.value(row)) == null;
            case "case" -> row -> chosen(args, row).value(row);
            case "coalesce" ->
                row -> values(args, row).filter(Objects::nonNull).findFirst().orElse(null);
            case "greatest", "least" -> {
                int sign = op.equals("greatest") ? 1 : -1;
                yield row -> values(args, row)
                        .filter(Objects::nonNull)
                        .reduce((kept, next) -> sign * Ordering.compare(type, next, kept) > 0 ? next : kept)
                        .orElse(null);
            }
            case "concat" -> row -> joined(values(args, row).toList());
            case "array" -> row -> values(args, row).toList();
            case "key" -> row -> first.type().key(first.value(row));
            case "sort_key" ->
                row -> Ordering.sortKey(
                        first.type(),
                        first.value(row),
                        detail.get(0).asBoolean(),
                        detail.get(1).asBoolean());
            case "row" -> row -> Packed.of(texts(args, row));
            case "field" ->
                row -> first.value(row) instanceof String packed
                        ? type.read(Packed.values(packed)[detail.asInt()])
                        : null;
            case "reread" -> row -> type.read(first.text(row));
            default -> throw new IllegalArgumentException("The plan has the unknown operation " + op);
        };
    }

    private static Stream<Object> values(List<Expression> args, String[] row) {
        return args.stream().map(each -> each.value(row));
    }

    /** The first is the separator. */
    private static String joined(List<Object> texts) {
        return texts.get(0) instanceof String separator
                ? texts.stream()
                        .skip(1)
                        .filter(Objects::nonNull)
                        .map(Object::toString)
                        .collect(Collectors.joining(separator))
                : null;
    }

    private static Expression chosen(List<Expression> args, String[] row) {
        int at = 0;
        while (at < args.size() - 1 && !args.get(at).holds(row)) {
            at += 2;
        }
        return args.get(Math.min(at + 1, args.size() - 1));
    }

    private static Function<String[], Object> comparison(String operator, Expression left, Expression right) {
        Type type = left.type();
        IntPredicate accepts = order -> order == 0 ? operator.contains("=") : operator.contains(order < 0 ? "<" : ">");
        return row -> {
            Object one = left.value(row);
            Object other = right.value(row);
            if (one == null || other == null) {
                return null;
            }
            return operator.equals("=")
                    ? type.key(one).equals(type.key(other))
                    : accepts.test(Ordering.compare(type, one, other));
        };
    }

    /** Postgres may take the parts in any order, so a part that fails counts only if no other decides. */
    private static <T> Boolean junction(boolean deciding, List<T> parts, Function<T, Object> truth) {
        SqlError failure = null;
        boolean isUnknown = false;
        for (T part : parts) {
            try {
                Object value = truth.apply(part);
                if (value != null && value.equals(deciding)) {
                    return deciding;
                }
                isUnknown |= value == null;
            } catch (SqlError error) {
                failure = failure == null ? error : failure;
            }
        }
        if (failure != null) {
            throw failure;
        }
        return isUnknown ? null : Boolean.valueOf(!deciding);
    }

    /** The test is on a row of two: the value, and an element. */
    private static Function<String[], Object> quantified(
            boolean any, Expression value, Expression array, Expression test) {
        return row -> {
            String text = value.text(row);
            Type element = array.type().element();
            return array.value(row) instanceof List<?> items
                    ? junction(any, items, item -> test.value(new String[] {text, element.write(item)}))
                    : null;
        };
    }
}
