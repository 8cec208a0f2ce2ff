package cdcctl.flink.postgres;

import java.util.List;

/**
 * A Postgres type, by its name in the catalog. Rows hold each value's text, as cdcctl's sessions spell it.
 *
 * <p>In an expression, integers, dates, times and timestamps are a Long, floats a Double, arrays a List, and whatever
 * has no class here stays its text. Only an enum that is ordered has {@code labels}.
 */
public record Type(String name, Type element, List<String> labels) {
    public static Type named(String name) {
        return new Type(name, null, List.of());
    }

    public Object read(String text) {
        return text == null
                ? null
                : switch (name) {
                    case "bool" -> text.equals("t");
                    case "int2", "int4", "int8" -> Long.valueOf(text);
                    case "float4" -> (Object) (double) Float.parseFloat(text);
                    case "float8" -> Double.valueOf(text);
                    case "numeric" -> Numeric.parse(text);
                    case "date" -> TimeText.readDate(text);
                    case "time" -> TimeText.readTime(text);
                    case "timestamp" -> TimeText.readTimestamp(text, null);
                    case "timestamptz" -> TimeText.readTimestamp(text, Timestamps.UTC);
                    case "interval" -> Interval.parse(text);
                    case "array" ->
                        Lists.parse(text).stream().map(element::read).toList();
                    default -> text;
                };
    }

    public String write(Object value) {
        return value == null
                ? null
                : switch (name) {
                    case "bool" -> (Boolean) value ? "t" : "f";
                    case "float4", "float8" -> Floats.text((Double) value, name.equals("float4"));
                    case "date" -> TimeText.date((Long) value);
                    case "time" -> TimeText.time((Long) value);
                    case "timestamp" -> TimeText.timestamp((Long) value, null);
                    case "timestamptz" -> TimeText.timestamp((Long) value, Timestamps.UTC);
                    case "array" ->
                        Lists.text(
                                ((List<?>) value).stream().map(element::write).toList());
                    default -> value.toString();
                };
    }

    /** Text that two values share exactly when Postgres calls them equal. */
    public String key(Object value) {
        return value == null
                ? null
                : switch (name) {
                    case "float4", "float8" -> write((Double) value + 0d);
                    case "numeric" -> ((Numeric) value).trimScale().toString();
                    case "bpchar" -> Texts.trimEnd((String) value, " ");
                    case "interval" -> ((Interval) value).span().toString();
                    case "jsonb" -> Json.key((String) value);
                    case "array" ->
                        Lists.text(((List<?>) value).stream().map(element::key).toList());
                    default -> write(value);
                };
    }

    /** Functions work in 64 bits. This holds their result to the type's own range. */
    public Object fit(Object value) {
        if (value instanceof Long whole) {
            if (name.equals("int2") && whole != whole.shortValue()
                    || name.equals("int4") && whole != whole.intValue()) {
                throw new SqlError((name.equals("int2") ? "smallint" : "integer") + " out of range");
            }
        } else if (value instanceof Double wide && name.equals("float4")) {
            return Floats.checked(wide.floatValue(), wide.isInfinite(), wide == 0);
        }
        return value;
    }
}
