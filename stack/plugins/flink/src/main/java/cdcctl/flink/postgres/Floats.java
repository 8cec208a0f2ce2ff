package cdcctl.flink.postgres;

import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;

/** Only what IEEE 754 defines to the last bit. Powers and logarithms differ between math libraries. */
public final class Floats {
    private static final BigDecimal HALF = new BigDecimal("0.5");

    private Floats() {}

    static double checked(double result, boolean mayBeInfinite, boolean mayBeZero) {
        if (Double.isInfinite(result) && !mayBeInfinite || result == 0 && !mayBeZero) {
            throw new SqlError("value out of range: " + (result == 0 ? "underflow" : "overflow"));
        }
        return result;
    }

    public static double add(double left, double right) {
        return checked(left + right, Double.isInfinite(left) || Double.isInfinite(right), true);
    }

    public static double subtract(double left, double right) {
        return add(left, -right);
    }

    public static double multiply(double left, double right) {
        return checked(left * right, Double.isInfinite(left) || Double.isInfinite(right), left == 0 || right == 0);
    }

    public static double divide(double left, double right) {
        if (right == 0 && !Double.isNaN(left)) {
            throw SqlError.divisionByZero();
        }
        return checked(left / right, Double.isInfinite(left), left == 0 || Double.isInfinite(right));
    }

    public static double negate(double value) {
        return -value;
    }

    public static double abs(double value) {
        return Math.abs(value);
    }

    public static double sign(double value) {
        return value > 0 ? 1 : value < 0 ? -1 : 0;
    }

    public static double round(double value) {
        return Math.rint(value);
    }

    public static double floor(double value) {
        return Math.floor(value);
    }

    public static double ceil(double value) {
        return Math.ceil(value);
    }

    public static double trunc(double value) {
        return value >= 0 ? Math.floor(value) : -Math.floor(-value);
    }

    public static double sqrt(double value) {
        if (value < 0) {
            throw new SqlError("cannot take square root of a negative number");
        }
        return Math.sqrt(value);
    }

    static long toLong(double value) {
        double whole = Math.rint(value);
        if (!(whole >= -0x1p63 && whole < 0x1p63)) {
            throw new ArithmeticException();
        }
        return (long) whole;
    }

    /** The fewest digits that lie strictly nearer to it than to its neighbours. Java's own differ by version. */
    public static String text(double value, boolean single) {
        if (!Double.isFinite(value) || value == 0) {
            return Double.toString(value).replace(".0", "");
        }
        BigDecimal digits = shortest(Math.abs(value), single).stripTrailingZeros();
        int exponent = digits.precision() - digits.scale() - 1;
        String sign = value < 0 ? "-" : "";
        if (exponent >= -4 && exponent < (single ? 6 : 15)) {
            return sign + digits.toPlainString();
        }
        String power = (exponent < 0 ? "e-" : "e+") + TimeText.padded(Math.abs(exponent), 2);
        return sign + digits.movePointLeft(exponent).stripTrailingZeros().toPlainString() + power;
    }

    private static BigDecimal shortest(double size, boolean single) {
        BigDecimal exact = new BigDecimal(size);
        double below = single ? Math.nextDown((float) size) : Math.nextDown(size);
        BigDecimal low = exact.add(new BigDecimal(below)).multiply(HALF);
        BigDecimal high = exact.add(new BigDecimal(single ? Math.ulp((float) size) : Math.ulp(size)).multiply(HALF));
        // Java's text is at most two digits too long.
        int start = new BigDecimal(single ? Float.toString((float) size) : Double.toString(size))
                .stripTrailingZeros()
                .precision();
        for (int count = Math.max(1, start - 2); ; count++) {
            for (RoundingMode mode : new RoundingMode[] {RoundingMode.HALF_EVEN, RoundingMode.UP}) {
                BigDecimal rounded = exact.round(new MathContext(count, mode));
                if (rounded.compareTo(low) > 0 && rounded.compareTo(high) < 0) {
                    return rounded;
                }
            }
        }
    }
}
