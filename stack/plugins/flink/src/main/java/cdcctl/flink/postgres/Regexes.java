package cdcctl.flink.postgres;

import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** On patterns that cdcctl has translated, and for which Java finds the same match as Postgres. */
public final class Regexes {
    private static final Pattern REFERENCE = Pattern.compile("\\\\([1-9&\\\\])");

    private Regexes() {}

    public static boolean matches(String text, Pattern pattern) {
        return pattern.matcher(text).find();
    }

    public static List<String> groups(String text, Pattern pattern) {
        Matcher match = pattern.matcher(text);
        return match.find()
                ? IntStream.rangeClosed(Math.min(1, match.groupCount()), match.groupCount())
                        .mapToObj(match::group)
                        .toList()
                : null;
    }

    public static String firstGroup(String text, Pattern pattern) {
        List<String> groups = groups(text, pattern);
        return groups == null ? null : groups.get(0);
    }

    public static String replace(String text, Pattern pattern, String replacement, boolean all) {
        Matcher match = pattern.matcher(text);
        StringBuilder result = new StringBuilder();
        int copied = 0;
        for (int start = 0; start <= text.length() && match.find(start); ) {
            result.append(text, copied, match.start()).append(filled(replacement, match));
            copied = match.end();
            if (!all || copied == text.length() && match.start() == copied) {
                break;
            }
            // Java's own next search could start inside a surrogate pair.
            start = match.start() == copied ? text.offsetByCodePoints(copied, 1) : copied;
        }
        return result.append(text, copied, text.length()).toString();
    }

    private static String filled(String replacement, Matcher match) {
        return REFERENCE.matcher(replacement).replaceAll(reference -> {
            char sign = reference.group(1).charAt(0);
            int group = sign == '&' ? 0 : sign - '0';
            return Matcher.quoteReplacement(sign == '\\' ? "\\" : group > match.groupCount() ? "" : match.group(group));
        });
    }
}
