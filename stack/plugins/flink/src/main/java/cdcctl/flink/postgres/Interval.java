package cdcctl.flink.postgres;

import static cdcctl.flink.postgres.Timestamps.DAY;
import static cdcctl.flink.postgres.Timestamps.SECOND;

import java.math.BigInteger;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

public record Interval(int months, int days, long micros) {
    private static final int MONTH_DAYS = 30;
    private static final Pattern TEXT =
            Pattern.compile("(?:(\\S+) years? ?)?(?:(\\S+) mons? ?)?(?:(\\S+) days? ?)?(?:([+-]?)(\\d+:\\S+))?");

    public static Interval of(long months, long days, long micros) {
        return new Interval(Math.toIntExact(months), Math.toIntExact(days), micros);
    }

    public static Interval parse(String text) {
        Matcher parts = TEXT.matcher(text);
        if (!parts.matches()) {
            throw new SqlError("cdcctl does not compute with an infinite interval");
        }
        long time = parts.group(5) == null ? 0 : TimeText.readTime(parts.group(5));
        return of(
                number(parts, 1) * 12 + number(parts, 2), number(parts, 3), "-".equals(parts.group(4)) ? -time : time);
    }

    private static long number(Matcher parts, int group) {
        return parts.group(group) == null ? 0 : Long.parseLong(parts.group(group));
    }

    /** What it is compared by. */
    BigInteger span() {
        return BigInteger.valueOf((long) months * MONTH_DAYS + days)
                .multiply(BigInteger.valueOf(DAY))
                .add(BigInteger.valueOf(micros));
    }

    public Interval add(Interval other) {
        return of((long) months + other.months, (long) days + other.days, Math.addExact(micros, other.micros));
    }

    public Interval subtract(Interval other) {
        return add(other.negate());
    }

    public Interval negate() {
        return of(-(long) months, -(long) days, Math.negateExact(micros));
    }

    public Interval multiply(double factor) {
        return cascaded(months * factor, days * factor, micros * factor);
    }

    public Interval divide(double divisor) {
        if (divisor == 0) {
            throw SqlError.divisionByZero();
        }
        return cascaded(months / divisor, days / divisor, micros / divisor);
    }

    /** Fractions of a month go to the days, and those of a day to the time, rounded at the steps where Postgres does. */
    private static Interval cascaded(double months, double days, double micros) {
        long wholeMonths = Floats.toLong(Floats.trunc(months));
        long wholeDays = Floats.toLong(Floats.trunc(days));
        double moreDays = toMicroseconds((months - wholeMonths) * MONTH_DAYS);
        double seconds = toMicroseconds((days - wholeDays + moreDays - (long) moreDays) * (DAY / SECOND));
        long carried = (long) (seconds / (DAY / SECOND));
        seconds -= carried * (DAY / SECOND);
        return of(wholeMonths, wholeDays + carried + (long) moreDays, Floats.toLong(micros + seconds * SECOND));
    }

    private static double toMicroseconds(double value) {
        return Math.rint(value * SECOND) / SECOND;
    }

    @Override
    public String toString() {
        StringBuilder text = new StringBuilder();
        long[] amounts = {months / 12, months % 12, days};
        String[] units = {" year", " mon", " day"};
        boolean afterNegative = false;
        for (int i = 0; i < amounts.length; i++) {
            if (amounts[i] != 0) {
                text.append(afterNegative && amounts[i] > 0 ? "+" : "")
                        .append(amounts[i])
                        .append(units[i]);
                text.append(amounts[i] == 1 ? " " : "s ");
                afterNegative = amounts[i] < 0;
            }
        }
        if (micros != 0 || text.isEmpty()) {
            text.append(micros < 0 ? "-" : afterNegative ? "+" : "").append(TimeText.time(Math.absExact(micros)));
        }
        return text.toString().strip();
    }
}
