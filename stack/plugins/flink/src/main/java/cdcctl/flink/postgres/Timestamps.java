package cdcctl.flink.postgres;

import java.time.DayOfWeek;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.zone.ZoneOffsetTransition;
import java.time.zone.ZoneRules;
import java.util.Map;
import java.util.TreeMap;

/** As in Postgres, a date counts days from 2000, a timestamp microseconds, and the extremes are the infinities. */
public final class Timestamps {
    static final ZoneId UTC = ZoneOffset.UTC;
    static final long SECOND = 1_000_000;
    static final long MINUTE = 60 * SECOND;
    static final long HOUR = 60 * MINUTE;
    static final long DAY = 24 * HOUR;
    static final long EPOCH_DAYS = LocalDate.of(2000, 1, 1).toEpochDay();
    private static final long FIRST_DATE = days(LocalDate.of(-4713, 11, 24));
    private static final long END_DATE = days(LocalDate.of(5_874_898, 1, 1));
    private static final long END_TIMESTAMP = days(LocalDate.of(294_277, 1, 1)) * DAY;
    private static final Map<String, Long> CLOCK_UNITS =
            Map.of("microseconds", 1L, "milliseconds", 1000L, "second", SECOND, "minute", MINUTE, "hour", HOUR);
    // Postgres reads a name without a slash as an abbreviation first, and signs an offset the other way.
    private static final Map<String, ZoneId> ZONES = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);

    static {
        ZoneId.getAvailableZoneIds().stream()
                .filter(name -> name.contains("/") && !name.startsWith("SystemV") || name.matches("UTC|GMT"))
                .forEach(name -> ZONES.put(name, ZoneId.of(name)));
    }

    private Timestamps() {}

    public static ZoneId zone(String name) {
        if (!ZONES.containsKey(name)) {
            throw new SqlError("cdcctl knows a time zone only as UTC, or by a name such as Europe/Paris");
        }
        return ZONES.get(name);
    }

    public static boolean isFinite(long value) {
        return value != Long.MAX_VALUE && value != Long.MIN_VALUE;
    }

    static long days(LocalDate date) {
        return date.toEpochDay() - EPOCH_DAYS;
    }

    static LocalDate date(long days) {
        return LocalDate.ofEpochDay(days + EPOCH_DAYS);
    }

    static LocalDateTime fields(long timestamp) {
        return date(toDate(timestamp)).atTime(LocalTime.ofNanoOfDay(Math.floorMod(timestamp, DAY) * 1000));
    }

    static long checked(long timestamp) {
        if (timestamp < FIRST_DATE * DAY || timestamp >= END_TIMESTAMP) {
            throw new SqlError("timestamp out of range");
        }
        return timestamp;
    }

    static long checkedDate(long days) {
        if (days < FIRST_DATE || days >= END_DATE) {
            throw new SqlError("date out of range");
        }
        return days;
    }

    static long ofDate(long days) {
        return isFinite(days) ? checked(Math.multiplyExact(days, DAY)) : days;
    }

    static long toDate(long timestamp) {
        return isFinite(timestamp) ? Math.floorDiv(timestamp, DAY) : timestamp;
    }

    public static long makeDate(long year, long month, long day) {
        if (year == 0) {
            throw new SqlError("date field value out of range");
        }
        return checkedDate(days(LocalDate.of((int) (year < 0 ? year + 1 : year), (int) month, (int) day)));
    }

    public static long ofEpoch(double seconds) {
        if (Double.isInfinite(seconds)) {
            return (long) seconds;
        }
        return checked(Floats.toLong((seconds - EPOCH_DAYS * (DAY / SECOND)) * SECOND));
    }

    static long offset(long instant, ZoneId zone) {
        long seconds = Math.floorDiv(instant, SECOND) + EPOCH_DAYS * (DAY / SECOND);
        return zone.getRules().getOffset(Instant.ofEpochSecond(seconds)).getTotalSeconds() * SECOND;
    }

    public static long toLocal(long instant, ZoneId zone) {
        return isFinite(instant) ? checked(instant + offset(instant, zone)) : instant;
    }

    /** A time that the clocks skipped is read by the offset before, and one that came twice by the offset after. */
    public static long toInstant(long local, ZoneId zone) {
        if (!isFinite(local)) {
            return local;
        }
        ZoneRules rules = zone.getRules();
        ZoneOffsetTransition change = rules.getTransition(fields(local));
        ZoneOffset offset = change == null
                ? rules.getOffset(fields(local))
                : change.isGap() ? change.getOffsetBefore() : change.getOffsetAfter();
        return checked(local - offset.getTotalSeconds() * SECOND);
    }

    public static long addDays(long date, long days) {
        return isFinite(date) ? checkedDate(date + days) : date;
    }

    public static long subtractDays(long date, long days) {
        return addDays(date, -days);
    }

    public static long daysBetween(long later, long earlier) {
        if (!isFinite(later) || !isFinite(earlier)) {
            throw new SqlError("cannot subtract infinite values");
        }
        return Math.subtractExact(later, earlier);
    }

    public static Interval between(long later, long earlier) {
        long micros = daysBetween(later, earlier);
        return Interval.of(0, micros / DAY, micros % DAY);
    }

    /** Months and days are added on the zone's calendar, one after the other. */
    public static long add(long instant, Interval interval, ZoneId zone) {
        if (!isFinite(instant)) {
            return instant;
        }
        for (int[] step : new int[][] {{interval.months(), 0}, {0, interval.days()}}) {
            if (step[0] != 0 || step[1] != 0) {
                long local = toLocal(instant, zone);
                LocalDate moved = date(toDate(local)).plusMonths(step[0]).plusDays(step[1]);
                instant = toInstant(ofDate(days(moved)) + Math.floorMod(local, DAY), zone);
            }
        }
        return checked(Math.addExact(instant, interval.micros()));
    }

    public static long subtract(long instant, Interval interval, ZoneId zone) {
        return add(instant, interval.negate(), zone);
    }

    public static long truncate(String unit, long instant, ZoneId zone) {
        if (!isFinite(instant)) {
            return instant;
        }
        long local = toLocal(instant, zone);
        if (CLOCK_UNITS.containsKey(unit)) {
            return instant - Math.floorMod(local, CLOCK_UNITS.get(unit));
        }
        LocalDate day = date(toDate(local));
        LocalDate first = switch (unit) {
            case "week" -> day.with(DayOfWeek.MONDAY);
            case "month" -> day.withDayOfMonth(1);
            case "quarter" -> day.withDayOfMonth(1).with(day.getMonth().firstMonthOfQuarter());
            case "year" -> day.withDayOfYear(1);
            default -> day;
        };
        return toInstant(ofDate(days(first)), zone);
    }

    public static long bin(Interval stride, long instant, long origin) {
        if (!isFinite(instant)) {
            return instant;
        }
        long micros = stride.span().longValueExact();
        if (stride.months() != 0 || micros <= 0 || !isFinite(origin)) {
            throw new SqlError("date_bin needs a positive stride without months, and a finite origin");
        }
        return checked(instant - Math.floorMod(Math.subtractExact(instant, origin), micros));
    }
}
