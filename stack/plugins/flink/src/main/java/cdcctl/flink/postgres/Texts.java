package cdcctl.flink.postgres;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Lengths and places count code points, from 1. */
public final class Texts {
    private static final long MOST_CHARACTERS = 1 << 24;
    private static final String CASED = "[\\p{IsLowercase}\\p{IsUppercase}\\p{Lt}]";
    private static final String IGNORED =
            "[\\p{Mn}\\p{Me}\\p{Cf}\\p{Lm}\\p{Sk}'.:\\u00b7\\u0387\\u055f\\u05f4\\u2018\\u2019\\u2024\\u2027"
                    + "\\ufe13\\ufe52\\ufe55\\uff07\\uff0e\\uff1a]";
    private static final Pattern FINAL_SIGMA =
            Pattern.compile("(?<=" + CASED + IGNORED + "{0,30})\\u03a3(?!" + IGNORED + "*+" + CASED + ")");

    private Texts() {}

    public static String concatenate(String left, String right) {
        return left + right;
    }

    public static long length(String text) {
        return text.codePointCount(0, text.length());
    }

    /** From `start` until before `end`, counted from 0, and as far as the text goes. */
    private static String slice(String text, long start, long end) {
        int from = (int) Math.min(Math.max(start, 0), length(text));
        int until = (int) Math.min(Math.max(end, from), length(text));
        return text.substring(text.offsetByCodePoints(0, from), text.offsetByCodePoints(0, until));
    }

    public static String from(String text, long start) {
        return slice(text, start - 1, Long.MAX_VALUE);
    }

    public static String substring(String text, long start, long count) {
        if (count < 0) {
            throw new SqlError("negative substring length not allowed");
        }
        return slice(text, start - 1, start - 1 + count);
    }

    public static String left(String text, long count) {
        return slice(text, 0, count < 0 ? length(text) + count : count);
    }

    public static String right(String text, long count) {
        // Postgres negates it in 32 bits.
        return slice(text, count < 0 ? -(int) count : length(text) - count, Long.MAX_VALUE);
    }

    public static long position(String text, String part) {
        int index = text.indexOf(part);
        return index < 0 ? 0 : text.codePointCount(0, index) + 1;
    }

    public static boolean startsWith(String text, String start) {
        return text.startsWith(start);
    }

    public static String replace(String text, String part, String replacement) {
        return part.isEmpty() ? text : text.replace(part, replacement);
    }

    public static List<String> split(String text, String delimiter) {
        if (text.isEmpty()) {
            return List.of();
        }
        if (delimiter.isEmpty()) {
            return List.of(text);
        }
        List<String> parts = new ArrayList<>();
        Collections.addAll(parts, text.split(Pattern.quote(delimiter), -1));
        return parts;
    }

    public static String splitPart(String text, String delimiter, long number) {
        if (number == 0) {
            throw new SqlError("field position must not be zero");
        }
        String part = (String) Lists.element(split(text, delimiter), number, number < 0);
        return part == null ? "" : part;
    }

    public static String trimStart(String text, String characters) {
        int start = 0;
        while (start < text.length() && characters.indexOf(text.codePointAt(start)) >= 0) {
            start = text.offsetByCodePoints(start, 1);
        }
        return text.substring(start);
    }

    public static String trimEnd(String text, String characters) {
        int end = text.length();
        while (end > 0 && characters.indexOf(text.codePointBefore(end)) >= 0) {
            end = text.offsetByCodePoints(end, -1);
        }
        return text.substring(0, end);
    }

    public static String trim(String text, String characters) {
        return trimStart(trimEnd(text, characters), characters);
    }

    public static String repeat(String text, long times) {
        if (text.length() * times > MOST_CHARACTERS) {
            throw new SqlError("requested length too large");
        }
        return text.repeat((int) Math.max(0, times));
    }

    private static String padding(String text, long length, String fill) {
        long missing = Math.max(0, length - length(text));
        return fill.isEmpty() ? "" : slice(repeat(fill, missing / length(fill) + 1), 0, missing);
    }

    public static String padStart(String text, long length, String fill) {
        return padding(text, length, fill) + slice(text, 0, length);
    }

    public static String padEnd(String text, long length, String fill) {
        return slice(text, 0, length) + padding(text, length, fill);
    }

    public static String reverse(String text) {
        return new StringBuilder(text).reverse().toString();
    }

    public static String md5(String text) throws NoSuchAlgorithmException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("MD5").digest(text.getBytes(UTF_8)));
    }

    /** By the source's own table of the characters that change. Its key "" is for a sigma that ends a word. */
    public static String changeCase(String text, Map<String, String> changes) {
        if (changes.containsKey("") && text.indexOf('\u03a3') >= 0) {
            text = FINAL_SIGMA.matcher(text).replaceAll(changes.get(""));
        }
        StringBuilder changed = new StringBuilder();
        text.codePoints().mapToObj(Character::toString).forEach(one -> changed.append(changes.getOrDefault(one, one)));
        return changed.toString();
    }

    public static boolean like(String text, String pattern) {
        int[] letters = text.codePoints().toArray();
        int[] signs = pattern.codePoints().toArray();
        // Where to go on when what follows the last % does not match.
        int retryLetter = -1;
        int retrySign = -1;
        int sign = 0;
        for (int letter = 0; letter < letters.length; ) {
            int wanted = sign < signs.length ? signs[sign] : -1;
            if (wanted == '\\' && sign + 1 == signs.length) {
                throw new SqlError("LIKE pattern must not end with escape character");
            } else if (wanted == '%') {
                retryLetter = letter;
                retrySign = ++sign;
            } else if (wanted == '_' || (wanted == '\\' ? signs[sign + 1] : wanted) == letters[letter]) {
                sign += wanted == '\\' ? 2 : 1;
                letter++;
            } else if (retrySign < 0) {
                return false;
            } else {
                letter = ++retryLetter;
                sign = retrySign;
            }
        }
        while (sign < signs.length && signs[sign] == '%') {
            sign++;
        }
        return sign == signs.length;
    }
}
