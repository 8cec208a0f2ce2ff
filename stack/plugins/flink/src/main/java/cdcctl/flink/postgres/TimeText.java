package cdcctl.flink.postgres;

import static cdcctl.flink.postgres.Timestamps.DAY;
import static cdcctl.flink.postgres.Timestamps.HOUR;
import static cdcctl.flink.postgres.Timestamps.MINUTE;
import static cdcctl.flink.postgres.Timestamps.SECOND;

import java.time.LocalDate;
import java.time.ZoneId;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Dates and times in ISO's style. Postgres reads many more styles, and a row that has one of those fails. */
final class TimeText {
    private static final Pattern ISO = Pattern.compile(" *(?<year>\\d{4,7})-(?<month>\\d\\d?)-(?<day>\\d\\d?)"
            + "(?:[ T](?<time>(?:[01]\\d|2[0-3]):[0-5]\\d(?::[0-5]\\d(?:\\.\\d{1,9})?)?)"
            + " ?(?<offset>Z|UTC|[+-](?:0\\d|1[0-5])(?:[0-5]\\d|(?::[0-5]\\d){0,2}))?)?(?<era> BC)? *");

    private TimeText() {}

    private static Matcher parts(String text) {
        Matcher parts = ISO.matcher(text);
        if (!parts.matches()) {
            throw new SqlError("a text is no date or timestamp in ISO's style, such as 2024-01-31 10:00:00+01");
        }
        return parts;
    }

    private static long date(Matcher parts) {
        long year = Long.parseLong(parts.group("year")) * (parts.group("era") == null ? 1 : -1);
        return Timestamps.makeDate(year, Long.parseLong(parts.group("month")), Long.parseLong(parts.group("day")));
    }

    private static Long infinite(String text) {
        return text.matches("-?infinity") ? Long.valueOf(text.startsWith("-") ? Long.MIN_VALUE : Long.MAX_VALUE) : null;
    }

    static long readDate(String text) {
        return text.endsWith("y") && infinite(text) != null ? infinite(text) : date(parts(text));
    }

    static long readTime(String text) {
        String[] parts = (text + ":0:0").split(":");
        long micros =
                Math.addExact(Math.multiplyExact(Long.parseLong(parts[0]), HOUR), Long.parseLong(parts[1]) * MINUTE);
        String[] seconds = (parts[2] + ".0").split("\\.");
        return micros
                + Long.parseLong(seconds[0]) * SECOND
                + (long) Math.rint(Double.parseDouble("0." + seconds[1]) * SECOND);
    }

    /** Without a zone, an offset in the text is passed over. */
    static long readTimestamp(String text, ZoneId zone) {
        if (text.endsWith("y") && infinite(text) != null) {
            return infinite(text);
        }
        Matcher parts = parts(text);
        long local = Timestamps.ofDate(date(parts)) + (parts.group("time") == null ? 0 : readTime(parts.group("time")));
        String offset = parts.group("offset");
        if (zone == null || offset == null) {
            return zone == null ? local : Timestamps.toInstant(local, zone);
        }
        long size = offset.matches("Z|UTC") ? 0 : readTime(offset.substring(1).replaceFirst("^(..)(\\d\\d)$", "$1:$2"));
        return Timestamps.checked(offset.startsWith("-") ? local + size : local - size);
    }

    static String padded(long number, int width) {
        String digits = Long.toString(number);
        return "0".repeat(Math.max(0, width - digits.length())) + digits;
    }

    /** There is no year 0, and the years before it count upwards. */
    static long yearOfEra(long year) {
        return year > 0 ? year : 1 - year;
    }

    static String date(long days) {
        return withEra(days, "");
    }

    private static String withEra(long days, String time) {
        if (!Timestamps.isFinite(days)) {
            return days < 0 ? "-infinity" : "infinity";
        }
        LocalDate date = Timestamps.date(days);
        return padded(yearOfEra(date.getYear()), 4) + "-" + padded(date.getMonthValue(), 2) + "-"
                + padded(date.getDayOfMonth(), 2) + time + (date.getYear() > 0 ? "" : " BC");
    }

    static String time(long micros) {
        String fraction = micros % SECOND == 0 ? "" : "." + Texts.trimEnd(padded(micros % SECOND, 6), "0");
        return padded(micros / HOUR, 2) + ":" + padded(micros / MINUTE % 60, 2) + ":" + padded(micros / SECOND % 60, 2)
                + fraction;
    }

    /** With a zone, it shows the offset there. */
    static String timestamp(long value, ZoneId zone) {
        if (!Timestamps.isFinite(value)) {
            return date(value);
        }
        long offset = zone == null ? 0 : Timestamps.offset(value, zone);
        String shown = zone == null
                ? ""
                : (offset < 0 ? "-" : "+") + time(Math.abs(offset)).replaceFirst("(:00)+$", "");
        return withEra(Timestamps.toDate(value + offset), " " + time(Math.floorMod(value + offset, DAY)) + shown);
    }
}
