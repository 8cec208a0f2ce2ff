package cdcctl.flink.postgres;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;

/** `json` and `jsonb`. Both stay text, and a part of either is the stretch of that text which spells it. */
public final class Json {
    private static final JsonFactory JACKSON = new JsonFactory();
    private static final Pattern INDEX = Pattern.compile("\\s*[+-]?\\d{1,9}");
    private static final Comparator<String> SHORTER_FIRST = Comparator.comparing(
            name -> name.getBytes(UTF_8),
            Comparator.<byte[]>comparingInt(b -> b.length).thenComparing(Arrays::compareUnsigned));

    /** A value, with its members or its items, or what its string says. */
    private record Node(String text, Map<String, Node> members, List<Node> items, String string) {}

    private Json() {}

    private static Node parse(String text, boolean unescaping) {
        try (JsonParser parser = JACKSON.createParser(text)) {
            Node node = parser.nextToken() == null ? null : node(parser, text, unescaping);
            if (node != null && parser.nextToken() == null) {
                return node;
            }
        } catch (IOException invalid) {
            // Jackson's message would quote the value.
        }
        throw new SqlError("invalid input syntax for type json");
    }

    private static Node node(JsonParser parser, String text, boolean unescaping) throws IOException {
        int start = (int) parser.currentTokenLocation().getCharOffset();
        JsonToken token = parser.currentToken();
        Map<String, Node> members = token == JsonToken.START_OBJECT ? new HashMap<>() : null;
        List<Node> items = token == JsonToken.START_ARRAY ? new ArrayList<>() : null;
        String string = token == JsonToken.VALUE_STRING ? checked(parser.getText(), unescaping) : null;
        if (token.isScalarValue() && string == null) {
            return new Node(parser.getText(), null, null, null);
        }
        while (members != null && parser.nextToken() == JsonToken.FIELD_NAME) {
            String name = checked(parser.currentName(), unescaping);
            parser.nextToken();
            members.put(name, node(parser, text, unescaping));
        }
        while (items != null && parser.nextToken() != JsonToken.END_ARRAY) {
            items.add(node(parser, text, unescaping));
        }
        return new Node(text.substring(start, (int) parser.currentLocation().getCharOffset()), members, items, string);
    }

    private static String checked(String string, boolean unescaping) {
        if (unescaping
                && string.codePoints().anyMatch(one -> one == 0 || Character.getType(one) == Character.SURROGATE)) {
            throw new SqlError("unsupported Unicode escape sequence");
        }
        return string;
    }

    private static String text(Node node) {
        return node == null ? null : node.text;
    }

    private static Node item(Node node, long index) {
        return node.items == null ? null : (Node) Lists.element(node.items, index < 0 ? index : index + 1, index < 0);
    }

    public static String member(String json, String name) {
        Node node = parse(json, true);
        return node.members == null ? null : text(node.members.get(name));
    }

    public static String item(String json, long index) {
        return text(item(parse(json, true), index));
    }

    /** `jsonb` stores a lone scalar as an array of one. */
    public static String binaryItem(String json, long index) {
        Node node = parse(json, true);
        boolean isScalar = node.members == null && node.items == null;
        return text(item(isScalar ? new Node(json, null, List.of(node), null) : node, index));
    }

    public static String at(String json, List<String> path) {
        Node node = parse(json, true);
        if (path.isEmpty() && node.members == null && node.items == null) {
            return json.stripTrailing();
        }
        for (String step : path) {
            if (step == null || node == null) {
                return null;
            }
            node = node.members != null
                    ? node.members.get(step)
                    : INDEX.matcher(step).matches() ? item(node, Long.parseLong(step.strip())) : null;
        }
        return text(node);
    }

    /** What `->>` makes of what `->` gives. */
    public static String unquoted(String json) {
        return typeOf(json).equals("null") ? null : typeOf(json).equals("string") ? parse(json, true).string : json;
    }

    public static List<String> items(String json) {
        Node node = parse(json, false);
        if (node.items == null) {
            throw new SqlError("cannot take the elements of JSON that is no array");
        }
        return node.items.stream().map(Node::text).toList();
    }

    public static List<String> unquotedItems(String json) {
        return items(json).stream().map(Json::unquoted).toList();
    }

    public static long length(String json) {
        return items(json).size();
    }

    public static String typeOf(String json) {
        return switch (json.strip().charAt(0)) {
            case '{' -> "object";
            case '[' -> "array";
            case '"' -> "string";
            case 't', 'f' -> "boolean";
            case 'n' -> "null";
            default -> "number";
        };
    }

    public static boolean has(String json, String name) {
        Node node = parse(json, true);
        return node.members != null
                ? node.members.containsKey(name)
                : (node.items == null ? List.of(node) : node.items).stream().anyMatch(item -> name.equals(item.string));
    }

    public static boolean contains(String json, String wanted) {
        Node whole = parse(key(json), true);
        Node part = parse(key(wanted), true);
        boolean isScalar = part.members == null && part.items == null;
        return contains(whole, whole.items != null && isScalar ? new Node("", null, List.of(part), null) : part);
    }

    private static boolean contains(Node whole, Node part) {
        if (whole != null && whole.members != null && part.members != null) {
            return part.members.entrySet().stream()
                    .allMatch(m -> contains(whole.members.get(m.getKey()), m.getValue()));
        }
        if (whole != null && whole.items != null && part.items != null) {
            return part.items.stream()
                    .allMatch(wanted -> whole.items.stream().anyMatch(item -> contains(item, wanted)));
        }
        return whole != null && whole.text.equals(part.text);
    }

    static String validated(String json) {
        parse(json, false);
        return json;
    }

    static String binary(String json) {
        return spelt(parse(json, true), false);
    }

    static String key(String json) {
        return spelt(parse(json, true), true);
    }

    private static String spelt(Node node, boolean trimmed) {
        if (node.members != null) {
            return node.members.keySet().stream()
                    .sorted(SHORTER_FIRST)
                    .map(name -> quoted(name) + ": " + spelt(node.members.get(name), trimmed))
                    .collect(Collectors.joining(", ", "{", "}"));
        } else if (node.items != null) {
            return node.items.stream().map(item -> spelt(item, trimmed)).collect(Collectors.joining(", ", "[", "]"));
        } else if (typeOf(node.text).equals("number")) {
            Numeric number = Numeric.of(new BigDecimal(node.text));
            return (trimmed ? number.trimScale() : number).toString();
        }
        return node.string == null ? node.text : quoted(node.string);
    }

    public static String quoted(String string) {
        StringBuilder json = new StringBuilder("\"");
        for (char one : string.toCharArray()) {
            int named = "\"\\\b\f\n\r\t".indexOf(one);
            if (named >= 0) {
                json.append('\\').append("\"\\bfnrt".charAt(named));
            } else {
                json.append(one < ' ' ? String.format("\\u%04x", (int) one) : one);
            }
        }
        return json.append('"').toString();
    }
}
