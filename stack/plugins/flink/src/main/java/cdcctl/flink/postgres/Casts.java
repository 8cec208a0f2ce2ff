package cdcctl.flink.postgres;

import java.math.BigDecimal;
import java.time.ZoneId;
import java.util.List;
import java.util.Locale;
import java.util.UUID;
import java.util.regex.Pattern;

/** The casts that cdcctl's list allows, without their modifiers. */
public final class Casts {
    private static final String BLANKS = " \t\n\r\f\u000b";
    private static final Pattern NUMBER = Pattern.compile("[+-]?(\\d+\\.?\\d*|\\.\\d+)(e[+-]?\\d{1,9})?");

    private Casts() {}

    public static Object cast(Object value, Type from, Type to, ZoneId zone) {
        if (value == null) {
            return null;
        } else if (to.name().equals("text")) {
            return switch (from.name()) {
                case "bool" -> value.toString();
                case "bpchar" -> from.key(value);
                default -> output(value, from, zone);
            };
        } else if (value instanceof List<?> items) {
            return items.stream()
                    .map(item -> cast(item, from.element(), to.element(), zone))
                    .toList();
        }
        return to.fit(
                switch (from.name()) {
                    case "text", "bpchar", "json" -> input((String) value, to, zone);
                    case "jsonb" -> ofJson((String) value, to);
                    case "date" -> ofLocal(Timestamps.ofDate((Long) value), to, zone);
                    case "timestamp" -> ofLocal((Long) value, to, zone);
                    case "timestamptz" -> ofLocal(Timestamps.toLocal((Long) value, zone), to, zone);
                    case "bool" -> (Boolean) value ? 1L : 0L;
                    default -> ofNumber(value, from, to);
                });
    }

    /** As a session in that zone shows it. */
    public static String output(Object value, Type type, ZoneId zone) {
        if (value instanceof List<?> items) {
            return Lists.text(items.stream()
                    .map(item -> output(item, type.element(), zone))
                    .toList());
        }
        return value != null && type.name().equals("timestamptz")
                ? TimeText.timestamp((Long) value, zone)
                : type.write(value);
    }

    private static Long ofLocal(long local, Type to, ZoneId zone) {
        return switch (to.name()) {
            case "date" -> Long.valueOf(Timestamps.toDate(local));
            case "time" -> Timestamps.isFinite(local) ? Long.valueOf(Math.floorMod(local, Timestamps.DAY)) : null;
            case "timestamptz" -> Long.valueOf(Timestamps.toInstant(local, zone));
            default -> Long.valueOf(local);
        };
    }

    private static Object ofNumber(Object value, Type from, Type to) {
        boolean single = to.name().equals("float4");
        return switch (to.name()) {
            case "bool" -> (Long) value != 0;
            case "numeric" ->
                value instanceof Double real
                        ? Numeric.ofFloat(real, from.name().equals("float4") ? 6 : 15)
                        : value instanceof Long whole ? Numeric.of(whole) : value;
            case "float4", "float8" -> value instanceof Double ? value : (Object) readFloat(value.toString(), single);
            default ->
                value instanceof Double real
                        ? (Object) Floats.toLong(real)
                        : value instanceof Numeric number ? (Object) number.toLong() : value;
        };
    }

    private static double readFloat(String text, boolean single) {
        double real = single ? Float.parseFloat(text) : Double.parseDouble(text);
        boolean isSpecial = text.endsWith("y") || text.endsWith("N");
        return isSpecial ? real : Floats.checked(real, false, new BigDecimal(text).signum() == 0);
    }

    private static Object ofJson(String json, Type to) {
        if (to.name().equals("json")) {
            return json;
        }
        if (!Json.typeOf(json).equals(to.name().equals("bool") ? "boolean" : "number")) {
            throw new SqlError("cannot cast jsonb " + Json.typeOf(json) + " to type " + to.name());
        }
        return to.name().equals("bool")
                ? json.equals("true")
                : ofNumber(Numeric.parse(json), Type.named("numeric"), to);
    }

    private static Object input(String given, Type to, ZoneId zone) {
        String text = Texts.trim(given, BLANKS).toLowerCase(Locale.ROOT);
        Object value = switch (to.name()) {
            case "bool" ->
                text.matches("t|tr|tru|true|y|ye|yes|on|1")
                        ? Boolean.TRUE
                        : text.matches("f|fa|fal|fals|false|n|no|of|off|0") ? Boolean.FALSE : null;
            case "int2", "int4", "int8" -> text.matches("[+-]?\\d+") ? new BigDecimal(text).longValueExact() : null;
            case "numeric" -> number(text) == null ? null : Numeric.parse(number(text));
            case "float4", "float8" ->
                number(text) == null ? null : readFloat(number(text), to.name().equals("float4"));
            case "date" -> TimeText.readDate(given);
            case "timestamp" -> TimeText.readTimestamp(given, null);
            case "timestamptz" -> TimeText.readTimestamp(given, zone);
            case "uuid" ->
                given.matches("\\p{XDigit}{8}(-\\p{XDigit}{4}){4}\\p{XDigit}{8}")
                        ? UUID.fromString(given).toString()
                        : null;
            case "json" -> Json.validated(given);
            case "jsonb" -> Json.binary(given);
            default -> given;
        };
        if (value == null) {
            throw new SqlError("invalid input syntax for type " + to.name());
        }
        return value;
    }

    /** As Java spells it, or null if it is no number. */
    private static String number(String text) {
        if (text.matches("nan|[+-]?inf(inity)?")) {
            return text.equals("nan") ? "NaN" : text.startsWith("-") ? "-Infinity" : "Infinity";
        }
        return NUMBER.matcher(text).matches() ? text : null;
    }
}
