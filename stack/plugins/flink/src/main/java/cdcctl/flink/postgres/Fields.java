package cdcctl.flink.postgres;

import static cdcctl.flink.postgres.Timestamps.DAY;
import static cdcctl.flink.postgres.Timestamps.EPOCH_DAYS;
import static cdcctl.flink.postgres.Timestamps.HOUR;
import static cdcctl.flink.postgres.Timestamps.MINUTE;
import static cdcctl.flink.postgres.Timestamps.SECOND;

import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.ZoneId;
import java.time.temporal.IsoFields;

/** `extract`, which gives a numeric, and `date_part`, which works the same fields out in floats. */
public final class Fields {
    private static final long DAY_SECONDS = DAY / SECOND;
    private static final long YEAR_SECONDS = DAY_SECONDS * 1461 / 4;

    private Fields() {}

    private static Numeric seconds(long whole, long micros) {
        return Numeric.of(BigDecimal.valueOf(micros, 6).add(BigDecimal.valueOf(whole)));
    }

    public static Numeric ofDate(String field, long days) {
        if (!Timestamps.isFinite(days)) {
            return field.matches("epoch|year|isoyear") ? Numeric.special(days * Double.POSITIVE_INFINITY) : null;
        }
        LocalDate date = Timestamps.date(days);
        long year = field.equals("isoyear") ? date.get(IsoFields.WEEK_BASED_YEAR) : date.getYear();
        return Numeric.of(
                switch (field) {
                    case "epoch" -> (days + EPOCH_DAYS) * DAY_SECONDS;
                    case "year", "isoyear" -> year > 0 ? year : year - 1;
                    case "quarter" -> date.get(IsoFields.QUARTER_OF_YEAR);
                    case "month" -> date.getMonthValue();
                    case "week" -> date.get(IsoFields.WEEK_OF_WEEK_BASED_YEAR);
                    case "doy" -> date.getDayOfYear();
                    case "dow" -> date.getDayOfWeek().getValue() % 7;
                    case "isodow" -> date.getDayOfWeek().getValue();
                    default -> date.getDayOfMonth();
                });
    }

    /** Null for a field of the calendar. */
    public static Numeric ofTime(String field, long micros) {
        return switch (field) {
            case "epoch" -> seconds(0, micros);
            case "hour" -> Numeric.of(micros / HOUR);
            case "minute" -> Numeric.of(micros / MINUTE % 60);
            case "second" -> seconds(0, micros % MINUTE);
            case "milliseconds" -> Numeric.of(BigDecimal.valueOf(micros % MINUTE, 3));
            case "microseconds" -> Numeric.of(micros % MINUTE);
            default -> null;
        };
    }

    public static Numeric ofTimestamp(String field, long instant, ZoneId zone) {
        if (!Timestamps.isFinite(instant)) {
            return ofDate(field, instant);
        }
        if (field.equals("epoch")) {
            return seconds(0, Math.addExact(instant, EPOCH_DAYS * DAY));
        }
        long local = Timestamps.toLocal(instant, zone);
        Numeric ofClock = ofTime(field, Math.floorMod(local, DAY));
        return ofClock != null ? ofClock : ofDate(field, Timestamps.toDate(local));
    }

    public static Numeric ofInterval(String field, Interval interval) {
        long years = interval.months() / 12;
        long months = interval.months() % 12;
        return switch (field) {
            case "epoch" ->
                seconds(years * YEAR_SECONDS + (months * 30 + interval.days()) * DAY_SECONDS, interval.micros());
            case "year" -> Numeric.of(years);
            case "month" -> Numeric.of(months);
            case "day" -> Numeric.of(interval.days());
            default -> ofTime(field, interval.micros());
        };
    }

    public static double asFloat(String field, Numeric exact) {
        if (!exact.isFinite()) {
            return exact.special();
        }
        if (exact.value().scale() == 0) {
            return exact.value().doubleValue();
        }
        long micros = exact.value().unscaledValue().longValueExact();
        return switch (field) {
            case "second" -> micros / SECOND + micros % SECOND / 1e6;
            case "milliseconds" -> micros / SECOND * 1e3 + micros % SECOND / 1e3;
            default -> micros / 1e6;
        };
    }

    /** Its parts are added one by one, and each step rounds. */
    public static double epochAsFloat(Interval interval) {
        return interval.micros() / 1e6
                + (double) YEAR_SECONDS * (interval.months() / 12)
                + 30d * DAY_SECONDS * (interval.months() % 12)
                + (double) DAY_SECONDS * interval.days();
    }
}
