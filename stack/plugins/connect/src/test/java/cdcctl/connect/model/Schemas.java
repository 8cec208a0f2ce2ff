package cdcctl.connect.model;

import com.fasterxml.jackson.databind.node.ObjectNode;

/** Schemas for tests, of a table (id integer, value text) in two partitions. */
public final class Schemas {
    public static final long FIRST_PART = 101;
    public static final long SECOND_PART = 102;

    private static final String JSON = """
            {"id": 3, "version": 5, "generation": 2, "schema_name": "public", "name": "t", "topic": "cdc.public.t",
             "target_name": "t", "oid": 100, "search_path": "pg_catalog", "key": %s, "unordered_key": %s,
             "parts": [{"oid": 101, "sql_name": "public.t1", "order": [1, 2]},
                       {"oid": 102, "sql_name": "public.t2", "order": [2, 1]}],
             "columns": [{"number": 1, "name": "id", "type_oid": 23, "wire": "int", "treatment": "%s"},
                         {"number": 2, "name": "value", "type_oid": 25, "wire": "string", "treatment": "keep"}]}""";

    private Schemas() {}

    public static TableSchema keyed() {
        return of("[1]", false, "keep");
    }

    public static TableSchema keyless() {
        return of("[]", false, "keep");
    }

    public static TableSchema withUnorderedKey() {
        return of("[1]", true, "keep");
    }

    public static TableSchema withHashedKey() {
        return of("[1]", false, "hash");
    }

    private static TableSchema of(String key, boolean unordered, String treatment) {
        return TableSchema.parse(Json.read(JSON.formatted(key, unordered, treatment), ObjectNode.class));
    }
}
