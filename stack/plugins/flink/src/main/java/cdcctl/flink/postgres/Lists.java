package cdcctl.flink.postgres;

import java.util.List;
import java.util.Objects;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Arrays of one dimension that starts at 1. */
public final class Lists {
    private static final Pattern ITEM = Pattern.compile("\"(?:[^\"\\\\]++|\\\\.)*+\"|[^{},]++", Pattern.DOTALL);
    private static final Pattern NEEDS_QUOTES = Pattern.compile("(?i)\\A(null)?\\z|[{},\"\\\\ \\t\\n\\r\\x0b\\f]");

    private Lists() {}

    public static List<String> parse(String text) {
        if (text.startsWith("{{") || text.startsWith("[")) {
            throw new SqlError("cdcctl computes only with arrays of one dimension that starts at 1");
        }
        return ITEM.matcher(text)
                .results()
                .map(MatchResult::group)
                .map(item -> item.equals("NULL") ? null : unquoted(item))
                .toList();
    }

    private static String unquoted(String item) {
        return item.startsWith("\"") ? item.substring(1, item.length() - 1).replaceAll("(?s)\\\\(.)", "$1") : item;
    }

    public static String text(List<String> items) {
        return items.stream().map(Lists::quoted).collect(Collectors.joining(",", "{", "}"));
    }

    private static String quoted(String item) {
        if (item == null) {
            return "NULL";
        }
        return NEEDS_QUOTES.matcher(item).find() ? '"' + item.replaceAll("[\"\\\\]", "\\\\$0") + '"' : item;
    }

    /** Counted from 1, or else from -1 at the end. */
    static Object element(List<?> items, long number, boolean fromEnd) {
        long index = fromEnd ? items.size() + number : number - 1;
        return index >= 0 && index < items.size() ? items.get((int) index) : null;
    }

    public static Object subscript(List<?> items, long number) {
        return element(items, number, false);
    }

    public static long cardinality(List<?> items) {
        return items.size();
    }

    public static Long length(List<?> items, long dimension) {
        return dimension == 1 && !items.isEmpty() ? Long.valueOf(items.size()) : null;
    }

    public static String join(List<String> items, String delimiter) {
        return items.stream().filter(Objects::nonNull).collect(Collectors.joining(delimiter));
    }

    private static Stream<Boolean> found(List<?> items, List<?> wanted) {
        return wanted.stream().map(item -> item != null && items.contains(item));
    }

    /** Both are lists of their items' keys. */
    public static boolean contains(List<?> items, List<?> wanted) {
        return found(items, wanted).allMatch(is -> is);
    }

    public static boolean overlaps(List<?> items, List<?> wanted) {
        return found(items, wanted).anyMatch(is -> is);
    }
}
