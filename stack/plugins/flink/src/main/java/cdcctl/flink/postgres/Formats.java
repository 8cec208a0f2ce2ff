package cdcctl.flink.postgres;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.temporal.IsoFields;
import java.util.List;
import java.util.Locale;

/** `to_char`, on formats that cdcctl has checked and taken apart. */
public final class Formats {
    private static final int LONGEST_NAME = 9;

    private Formats() {}

    /** Each part is a pattern, perhaps after FM, or else a quote and the text to show. */
    public static String timestamp(long instant, List<String> parts, ZoneId zone) {
        if (!Timestamps.isFinite(instant) || parts.isEmpty()) {
            return null;
        }
        LocalDateTime local = Timestamps.fields(Timestamps.toLocal(instant, zone));
        StringBuilder text = new StringBuilder();
        for (String part : parts) {
            boolean tight = part.startsWith("FM");
            text.append(part.startsWith("\"") ? part.substring(1) : field(local, part.substring(tight ? 2 : 0), tight));
        }
        return text.toString();
    }

    private static String field(LocalDateTime time, String pattern, boolean tight) {
        int two = tight ? 0 : 2;
        long year = TimeText.yearOfEra(
                pattern.equalsIgnoreCase("IYYY") ? time.get(IsoFields.WEEK_BASED_YEAR) : time.getYear());
        return switch (pattern.toUpperCase(Locale.ROOT)) {
            case "YYYY", "IYYY" -> TimeText.padded(year, 2 * two);
            case "YY" -> TimeText.padded(year % 100, two);
            case "Q" -> Integer.toString(time.get(IsoFields.QUARTER_OF_YEAR));
            case "MM" -> TimeText.padded(time.getMonthValue(), two);
            case "IW" -> TimeText.padded(time.get(IsoFields.WEEK_OF_WEEK_BASED_YEAR), two);
            case "WW" -> TimeText.padded((time.getDayOfYear() - 1) / 7 + 1, two);
            case "DDD" -> TimeText.padded(time.getDayOfYear(), tight ? 0 : 3);
            case "DD" -> TimeText.padded(time.getDayOfMonth(), two);
            case "D" -> Integer.toString(time.getDayOfWeek().getValue() % 7 + 1);
            case "ID" -> Integer.toString(time.getDayOfWeek().getValue());
            case "HH24" -> TimeText.padded(time.getHour(), two);
            case "HH12", "HH" -> TimeText.padded((time.getHour() + 11) % 12 + 1, two);
            case "MI" -> TimeText.padded(time.getMinute(), two);
            case "SS" -> TimeText.padded(time.getSecond(), two);
            case "MS" -> TimeText.padded(time.getNano() / 1_000_000, 3);
            case "US" -> TimeText.padded(time.getNano() / 1000, 6);
            case "AM", "PM" -> cased(time.getHour() < 12 ? "AM" : "PM", pattern);
            case "MON", "MONTH" -> name(time.getMonth().name(), pattern, pattern.length() == 3, tight);
            default -> name(time.getDayOfWeek().name(), pattern, pattern.length() == 2, tight);
        };
    }

    private static String name(String name, String pattern, boolean shortened, boolean tight) {
        String shown = shortened ? name.substring(0, 3) : tight ? name : Texts.padEnd(name, LONGEST_NAME, " ");
        return cased(shown, pattern);
    }

    private static String cased(String capitals, String pattern) {
        int kept = Character.isUpperCase(pattern.charAt(1)) ? capitals.length() : pattern.charAt(0) <= 'Z' ? 1 : 0;
        return capitals.substring(0, kept) + capitals.substring(kept).toLowerCase(Locale.ROOT);
    }

    /** The format is perhaps FM, then 9s, 0s and commas, and perhaps a point with more 9s and 0s. */
    public static String number(Numeric number, String format) {
        if (!number.isFinite()) {
            throw new SqlError("cdcctl's to_char takes no NaN or infinity");
        }
        boolean tight = format.startsWith("FM");
        String[] halves = format.substring(tight ? 2 : 0).split("\\.");
        String places = halves.length > 1 ? halves[1] : "";
        BigDecimal rounded = number.value().setScale(places.length(), RoundingMode.HALF_UP);
        String[] digits = (rounded.abs().toPlainString() + ". ").split("\\.");
        int room = halves[0].replace(",", "").length();
        boolean overflows = digits[0].length() > room;
        String whole = overflows ? "#".repeat(room) : digits[0];
        int firstZero = halves[0].replace(",", "").indexOf('0');
        if (whole.equals("0") && !places.isEmpty()) {
            whole = "";
        }
        whole = firstZero < 0 ? whole : "0".repeat(Math.max(0, room - firstZero - whole.length())) + whole;
        StringBuilder text = new StringBuilder();
        int left = whole.length();
        for (int i = halves[0].length() - 1; i >= 0 && left > 0; i--) {
            text.insert(0, halves[0].charAt(i) == ',' ? ',' : whole.charAt(--left));
        }
        text.insert(0, rounded.signum() < 0 ? "-" : "");
        String start = tight ? text.toString() : Texts.padStart(text.toString(), halves[0].length() + 1L, " ");
        if (places.isEmpty()) {
            return start;
        }
        String fraction = overflows ? "#".repeat(places.length()) : digits[1];
        int kept = Math.max(
                places.lastIndexOf('0') + 1, Texts.trimEnd(fraction, "0").length());
        fraction = tight ? fraction.substring(0, kept) : fraction;
        return start + (whole.isEmpty() && fraction.isEmpty() ? "0." : "." + fraction);
    }
}
