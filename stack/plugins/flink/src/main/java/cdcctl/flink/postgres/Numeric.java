package cdcctl.flink.postgres;

import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;

/** A `numeric`, with the scale that Postgres would show. Without a {@code value}, it is NaN or an infinity. */
public record Numeric(BigDecimal value, double special) implements Comparable<Numeric> {
    public static final Numeric NAN = new Numeric(null, Double.NaN);
    private static final int MOST_WHOLE_DIGITS = 131_072;
    private static final int MOST_SCALE = 16_383;
    // Of a quotient or a root.
    private static final int LEAST_DIGITS = 16;
    private static final int MOST_CHOSEN_SCALE = 1000;
    // Postgres stores groups of so many digits, and chooses scales by them.
    private static final int GROUP = 4;

    public static Numeric of(BigDecimal value) {
        if (value.signum() != 0 && (long) value.precision() - value.scale() > MOST_WHOLE_DIGITS
                || value.scale() > MOST_SCALE) {
            throw new SqlError("value overflows numeric format");
        }
        return new Numeric(value.scale() < 0 ? value.setScale(0) : value, 0);
    }

    public static Numeric of(long whole) {
        return of(BigDecimal.valueOf(whole));
    }

    /** Of a result in which a special value took part, and which is zero unless it is special too. */
    static Numeric special(double result) {
        return Double.isFinite(result) ? of(0) : new Numeric(null, result);
    }

    public static Numeric parse(String text) {
        boolean isSpecial = text.endsWith("N") || text.endsWith("y");
        return isSpecial ? special(Double.parseDouble(text)) : of(new BigDecimal(text));
    }

    static Numeric ofFloat(double real, int digits) {
        return Double.isFinite(real)
                ? of(new BigDecimal(real, new MathContext(digits, RoundingMode.HALF_EVEN)).stripTrailingZeros())
                : special(real);
    }

    public boolean isFinite() {
        return value != null;
    }

    /** Stands in for it in arithmetic with a special value. */
    private double outline() {
        return isFinite() ? value.signum() : special;
    }

    private boolean isFiniteWith(Numeric other) {
        return isFinite() && other.isFinite();
    }

    public Numeric add(Numeric other) {
        return isFiniteWith(other) ? of(value.add(other.value)) : special(outline() + other.outline());
    }

    public Numeric subtract(Numeric other) {
        return add(other.negate());
    }

    public Numeric multiply(Numeric other) {
        if (!isFiniteWith(other)) {
            return special(outline() * other.outline());
        }
        BigDecimal product = value.multiply(other.value);
        return of(product.setScale(Math.min(product.scale(), MOST_SCALE), RoundingMode.HALF_UP));
    }

    private void requireDivisor(Numeric divisor) {
        if (divisor.outline() == 0 && !Double.isNaN(special)) {
            throw SqlError.divisionByZero();
        }
    }

    public Numeric divide(Numeric divisor) {
        requireDivisor(divisor);
        if (!isFiniteWith(divisor)) {
            return special(outline() / divisor.outline());
        }
        int weight = weight() - divisor.weight() - (firstGroup() <= divisor.firstGroup() ? 1 : 0);
        int scale = Math.max(LEAST_DIGITS - weight * GROUP, Math.max(value.scale(), divisor.value.scale()));
        return of(value.divide(divisor.value, Math.min(scale, MOST_CHOSEN_SCALE), RoundingMode.HALF_UP));
    }

    private int weight() {
        return value.signum() == 0 ? 0 : Math.floorDiv(value.precision() - value.scale() - 1, GROUP);
    }

    private int firstGroup() {
        return value.abs().movePointLeft(weight() * GROUP).intValue();
    }

    public Numeric remainder(Numeric divisor) {
        requireDivisor(divisor);
        if (!isFiniteWith(divisor)) {
            return isFinite() && !Double.isNaN(divisor.special) ? this : NAN;
        }
        return of(value.remainder(divisor.value).setScale(Math.max(value.scale(), divisor.value.scale())));
    }

    public Numeric negate() {
        return isFinite() ? of(value.negate()) : special(-special);
    }

    public Numeric abs() {
        return outline() < 0 ? negate() : this;
    }

    public Numeric sign() {
        return Double.isNaN(special) ? this : of((long) Math.signum(outline()));
    }

    private Numeric toScale(long scale, RoundingMode mode) {
        // Beyond this, Postgres's versions differ.
        if (isFinite() && Math.abs(scale) > 2 * MOST_CHOSEN_SCALE) {
            throw new SqlError("cdcctl rounds to at most 2000 places");
        }
        return isFinite() ? of(value.setScale((int) scale, mode)) : this;
    }

    public Numeric roundTo(long scale) {
        return toScale(scale, RoundingMode.HALF_UP);
    }

    public Numeric truncTo(long scale) {
        return toScale(scale, RoundingMode.DOWN);
    }

    public Numeric round() {
        return roundTo(0);
    }

    public Numeric trunc() {
        return truncTo(0);
    }

    public Numeric floor() {
        return toScale(0, RoundingMode.FLOOR);
    }

    public Numeric ceil() {
        return toScale(0, RoundingMode.CEILING);
    }

    public Numeric trimScale() {
        return isFinite() ? of(value.stripTrailingZeros()) : this;
    }

    public Numeric sqrt() {
        if (outline() < 0) {
            throw new SqlError("cannot take square root of a negative number");
        }
        return isFinite()
                ? sqrtTo(Math.min(Math.max(LEAST_DIGITS - 2 * weight() - 1, value.scale()), MOST_CHOSEN_SCALE))
                : this;
    }

    public Numeric sqrtTo(int scale) {
        var withOneMoreDigit =
                value.movePointRight(2 * scale + 2).toBigInteger().sqrt();
        return of(new BigDecimal(withOneMoreDigit, scale + 1)).roundTo(scale);
    }

    public Numeric declaredAs(long precision, long scale) {
        Numeric rounded = roundTo(scale);
        boolean fits = isFinite()
                ? rounded.value.abs().compareTo(BigDecimal.ONE.scaleByPowerOfTen((int) (precision - scale))) < 0
                : Double.isNaN(special);
        if (!fits) {
            throw new SqlError("numeric field overflow");
        }
        return rounded;
    }

    public long toLong() {
        if (!isFinite()) {
            throw new SqlError("cannot convert NaN or infinity to an integer");
        }
        return round().value.longValueExact();
    }

    @Override
    public int compareTo(Numeric other) {
        return isFiniteWith(other) ? value.compareTo(other.value) : Double.compare(outline(), other.outline());
    }

    @Override
    public String toString() {
        return isFinite() ? value.toPlainString() : Double.toString(special);
    }
}
