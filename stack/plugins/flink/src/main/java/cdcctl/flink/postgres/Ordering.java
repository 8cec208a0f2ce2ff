package cdcctl.flink.postgres;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigDecimal;
import java.util.HexFormat;
import java.util.List;

/** Postgres's order of values, with text in the order of the collation "C". */
public final class Ordering {
    private static final HexFormat HEX = HexFormat.of();

    private Ordering() {}

    public static int compare(Type type, Object left, Object right) {
        if (left instanceof Long whole) {
            return whole.compareTo((Long) right);
        }
        if (left instanceof Numeric number) {
            return number.compareTo((Numeric) right);
        }
        return sortKey(type, left).compareTo(sortKey(type, right));
    }

    /** Hex digits that sort as the values do. None is the start of another, so they can be joined and reversed. */
    public static String sortKey(Type type, Object value, boolean descending, boolean nullsFirst) {
        if (value == null) {
            return nullsFirst ? "1" : "3";
        }
        return "2" + (descending ? reversed(sortKey(type, value)) : sortKey(type, value));
    }

    private static String sortKey(Type type, Object value) {
        if (value instanceof Boolean truth) {
            return truth ? "1" : "0";
        } else if (value instanceof Long whole) {
            return of(whole);
        } else if (value instanceof Double real) {
            long bits = Double.doubleToLongBits(real + 0d);
            return of(bits < 0 ? bits ^ Long.MAX_VALUE : bits);
        } else if (value instanceof Numeric number) {
            return number.isFinite()
                    ? of(number.value())
                    : number.special() < 0 ? "0" : number.special() > 0 ? "4" : "5";
        } else if (value instanceof Interval interval) {
            return of(new BigDecimal(interval.span()));
        } else if (value instanceof List<?> items) {
            StringBuilder key = new StringBuilder();
            items.forEach(item -> key.append(sortKey(type.element(), item, false, false)));
            return key + "0";
        } else if (type.name().equals("enum")) {
            if (!type.labels().contains(value)) {
                throw new SqlError("an enum has a label that is newer than the job");
            }
            return of(type.labels().indexOf(value));
        }
        return HEX.formatHex(type.key(value).getBytes(UTF_8)) + "00";
    }

    private static String of(long whole) {
        return HEX.toHexDigits(whole ^ Long.MIN_VALUE);
    }

    private static String of(BigDecimal number) {
        if (number.signum() == 0) {
            return "2";
        }
        BigDecimal size = number.abs().stripTrailingZeros();
        String digits = HEX.formatHex(size.unscaledValue().toString().getBytes(UTF_8));
        String key = of((long) size.precision() - size.scale()) + digits + "00";
        return number.signum() > 0 ? "3" + key : "1" + reversed(key);
    }

    private static String reversed(String key) {
        char[] digits = key.toCharArray();
        for (int i = 0; i < digits.length; i++) {
            digits[i] = Character.forDigit(15 - Character.digit(digits[i], 16), 16);
        }
        return new String(digits);
    }
}
