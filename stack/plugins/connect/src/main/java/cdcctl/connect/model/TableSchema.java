package cdcctl.connect.model;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** A table as the keeper describes it. Python's model of it says what the fields mean. */
public record TableSchema(
        int id,
        int version,
        int generation,
        String schemaName,
        String name,
        String topic,
        int keySchemaId,
        int markerKeySchemaId,
        int valueSchemaId,
        List<Column> columns,
        List<Integer> key,
        boolean unorderedKey,
        boolean identityIsKey,
        List<Part> parts,
        long oid,
        String searchPath,
        Filter rowFilter,
        boolean columnGrants,
        List<JsonNode> kept,
        String json) {

    /** Keeps the whole text too: readers need fields that the connector does not. */
    public static TableSchema parse(ObjectNode described) {
        return Json.MAPPER.convertValue(described.deepCopy().put("json", described.toString()), TableSchema.class);
    }

    /** `wire` is the Avro type, and `missing` the value in rows that are older than the column. */
    public record Column(
            int number,
            String name,
            long typeOid,
            int typeModifier,
            String sqlType,
            String collation,
            Type type,
            String wire,
            String treatment,
            String expression,
            boolean reproducible,
            Map<String, Long> labels,
            boolean unpublished,
            String missing) {

        public boolean generated() {
            return expression != null;
        }

        public boolean excluded() {
            return treatment.equals("exclude");
        }

        public boolean hashed() {
            return treatment.equals("hash");
        }

        public String quoted() {
            return '"' + name.replace("\"", "\"\"") + '"';
        }

        public Name named() {
            return new Name(number, name, typeOid, collation);
        }
    }

    public record Filter(String sql, List<Integer> columns) {}

    public record Type(boolean array) {}

    /** What a query relies on when it names a column. */
    public record Name(int number, String name, long typeOid, String collation) {}

    /** A relation that holds rows: the table itself, or a partition, which may order the columns otherwise. */
    public record Part(long oid, String sqlName, List<Integer> order, JsonNode bounds) {}

    public boolean keyed() {
        return !key.isEmpty();
    }

    public boolean copiedByRanges() {
        return keyed() && !unorderedKey;
    }

    /** Whether readers have rows of dropped partitions, which a truncate must leave alone. */
    public boolean keepsRows() {
        return kept != null && !kept.isEmpty();
    }

    public boolean hasColumnsOf(TableSchema other) {
        return columns.stream()
                .map(Column::named)
                .toList()
                .equals(other.columns.stream().map(Column::named).toList());
    }

    /** Whether the same queries read it under the next schema. */
    public boolean readsLike(TableSchema next) {
        return hasColumnsOf(next)
                && parts.stream()
                        .map(Part::sqlName)
                        .toList()
                        .equals(next.parts.stream().map(Part::sqlName).toList());
    }

    /** Whether its keys have the same order under the next schema. */
    public boolean sortsLike(TableSchema next) {
        return unorderedKey == next.unorderedKey && keyCollations().equals(next.keyCollations());
    }

    private List<String> keyCollations() {
        return key.stream()
                .map(number -> columns.get(indexOf(number)).collation())
                .toList();
    }

    /** The columns' numbers, as a relation of this table orders them. A schema of format 1 has none for parts. */
    public List<Integer> order(long relation) {
        return relation == oid
                ? columns.stream().map(Column::number).toList()
                : Objects.requireNonNullElse(part(relation).order(), List.of());
    }

    public int indexOf(int number) {
        return IntStream.range(0, columns.size())
                .filter(i -> columns.get(i).number() == number)
                .findFirst()
                .orElse(-1);
    }

    public int[] keyIndexes() {
        return key.stream().mapToInt(this::indexOf).toArray();
    }

    public int[] filterIndexes() {
        return rowFilter == null
                ? new int[0]
                : rowFilter.columns().stream().mapToInt(this::indexOf).toArray();
    }

    /** Whether its values are of use: to readers, or to the row filter. */
    public boolean needs(Column column) {
        return !column.excluded() || rowFilter != null && rowFilter.columns().contains(column.number());
    }

    public String keyList() {
        return key.stream().map(n -> columns.get(indexOf(n)).quoted()).collect(Collectors.joining(", "));
    }

    public Part part(long partOid) {
        return parts.stream().filter(part -> part.oid() == partOid).findFirst().orElse(null);
    }
}
