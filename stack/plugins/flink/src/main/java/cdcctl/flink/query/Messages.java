package cdcctl.flink.query;

import cdcctl.flink.postgres.Json;
import java.util.Base64;
import java.util.HexFormat;
import java.util.StringJoiner;
import java.util.regex.Pattern;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Spells the result's keys and rows as JSON objects. The step lists the fields of each, as a name and a type. */
record Messages(JsonNode step) {
    // Longer ones are strings, since some readers of JSON would round them.
    private static final Pattern NUMBER = Pattern.compile("-?[\\d.]{1,38}(e[+-]\\d+)?");

    String key(String packed) {
        return object(step.get("key"), packed);
    }

    String value(String packed) {
        return packed == null ? null : object(step.get("value"), packed);
    }

    private static String object(JsonNode fields, String packed) {
        StringJoiner json = new StringJoiner(",", "{", "}");
        String[] values = Packed.values(packed);
        for (int i = 0; i < values.length; i++) {
            json.add(Json.quoted(fields.get(i).get(0).asText()) + ":"
                    + spelt(values[i], fields.get(i).get(1).asText()));
        }
        return json.toString();
    }

    private static String spelt(String text, String type) {
        return text == null
                ? "null"
                : switch (type) {
                    case "bool" -> Boolean.toString(text.equals("t"));
                    case "int2", "int4", "int8", "oid", "numeric", "float4", "float8" ->
                        NUMBER.matcher(text).matches() && !text.equals("-0") ? text : Json.quoted(text);
                    case "bytea" ->
                        Json.quoted(Base64.getEncoder()
                                .encodeToString(HexFormat.of().parseHex(text, 2, text.length())));
                    default -> Json.quoted(text);
                };
    }
}
