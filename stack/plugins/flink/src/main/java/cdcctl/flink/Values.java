package cdcctl.flink;

import cdcctl.flink.postgres.Floats;
import cdcctl.flink.postgres.Lists;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.util.HexFormat;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;

/** Turns a value from a topic, or Postgres's text for one, into Flink's. It throws rather than bend one. */
final class Values {
    static final class Incomparable extends RuntimeException {
        private static final long serialVersionUID = 1;

        Incomparable() {
            super("is NaN, which Flink cannot compare. Only a plain SELECT from one table can pass it on");
        }
    }

    private Values() {}

    /** A float that is `compared` must be one that Flink compares as Postgres does: no NaN, and -0 as 0. */
    static Object convert(Object value, LogicalType type, boolean compared) {
        if (value instanceof String text && type instanceof ArrayType array) {
            return new GenericArrayData(Lists.parse(text).stream()
                    .map(item -> convert(item, array.getElementType(), compared))
                    .toArray());
        }
        Object converted = value instanceof String text ? parse(text, type) : narrowed(value, type);
        if (!compared || !(converted instanceof Float || converted instanceof Double)) {
            return converted;
        }
        if (Double.isNaN(((Number) converted).doubleValue())) {
            throw new Incomparable();
        }
        return converted instanceof Float single ? (Object) (single + 0f) : (Object) ((Double) converted + 0d);
    }

    private static Object narrowed(Object value, LogicalType type) {
        if (value == null) {
            return null;
        }
        return switch (type.getTypeRoot()) {
            case SMALLINT -> (Object) ((Long) value).shortValue();
            case INTEGER -> (Object) ((Long) value).intValue();
            default -> value;
        };
    }

    /** The value as a topic would carry it, so that equal rows look alike. */
    static Object asOnTopic(String text, LogicalType type) {
        return text == null
                ? null
                : switch (type.getTypeRoot()) {
                    case SMALLINT, INTEGER, BIGINT -> Long.valueOf(text);
                    case BOOLEAN, FLOAT, DOUBLE, VARBINARY -> parse(text, type);
                    default -> text;
                };
    }

    /** Postgres's text for a value from a topic. */
    static String asText(Object value) {
        if (value instanceof Boolean truth) {
            return truth ? "t" : "f";
        } else if (value instanceof byte[] bytes) {
            return "\\x" + HexFormat.of().formatHex(bytes);
        } else if (value instanceof Float || value instanceof Double) {
            return Floats.text(((Number) value).doubleValue(), value instanceof Float);
        }
        return value == null ? null : value.toString();
    }

    private static Object parse(String text, LogicalType type) {
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> text.equals("t");
            case SMALLINT, INTEGER, BIGINT -> narrowed(Long.parseLong(text), type);
            case FLOAT -> (Object) Float.parseFloat(text);
            case DOUBLE -> (Object) Double.parseDouble(text);
            case DECIMAL ->
                DecimalData.fromBigDecimal(
                        new BigDecimal(text), ((DecimalType) type).getPrecision(), ((DecimalType) type).getScale());
            case VARBINARY -> HexFormat.of().parseHex(text, 2, text.length());
            case DATE -> (Object) (int) LocalDate.parse(text).toEpochDay();
            case TIMESTAMP_WITHOUT_TIME_ZONE, TIMESTAMP_WITH_LOCAL_TIME_ZONE ->
                TimestampData.fromLocalDateTime(
                        LocalDateTime.parse(text.replace(' ', 'T').replace("+00", "")));
            default -> StringData.fromString(text);
        };
    }
}
