package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.TableFault;
import cdcctl.connect.model.TableSchema;
import cdcctl.connect.source.CopyTextReader;
import cdcctl.connect.source.SourceConnection;
import cdcctl.connect.source.SourceDatabase;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Asks the source for what the stream leaves out: unchanged large values, and generated columns. */
public final class RowEnricher {
    private static final long FIRST_USER_OID = 16384;

    private final TableSchema schema;
    private final SourceDatabase source;
    private final SourceConnection connection;
    private final boolean hasGenerated;

    public RowEnricher(TableSchema schema, SourceDatabase source) {
        this.schema = schema;
        this.source = source;
        this.connection = source.shared();
        this.hasGenerated = schema.columns().stream().anyMatch(TableSchema.Column::generated);
    }

    /**
     * Fills in rows by their keys. A value may be newer than its change, but then a later change brings
     * it too. A row that is gone keeps its gaps: a later change deletes or moves it.
     * Returns how many of the changes it got to, which is fewer if the values are large.
     */
    int fillUnknown(List<Change> changes) throws SQLException {
        if (schema.parts().isEmpty()) {
            return changes.size();
        }
        int[] wanted = holding(changes.stream().map(Change::after).toList(), Change.UNKNOWN);
        int[] key = schema.keyIndexes();
        List<String[]> keys = changes.stream()
                .map(c -> c.op() == 'r' ? c.before() : c.after())
                .toList();
        String match = " t ON (" + names("t.", key) + ") = (" + names("v.", key) + ")";
        String select = schema.parts().stream()
                .map(part -> "SELECT v.ctid, " + names("t.", wanted) + " FROM v JOIN ONLY " + part.sqlName() + match)
                .collect(Collectors.joining(" UNION ALL "));
        source.begin(connection, schema, schema.parts());
        CopyTextReader found =
                connection.copy("WITH v AS (" + asTheyAreStored(keys, key) + ") " + select + " ORDER BY 1");
        long bytes = 0;
        for (String[] result = found.next(); result != null; result = found.next()) {
            int place = Integer.parseInt(result[0]);
            fill(changes.get(place).after(), Change.UNKNOWN, wanted, result);
            bytes += Change.size(result);
            if (bytes > 2 * Change.BATCH_BYTES) {
                connection.close();
                return place + 1;
            }
        }
        connection.end();
        return changes.size();
    }

    /** Has Postgres work out generated columns from the row's own values, where no key can find the stored ones. */
    void fillGenerated(List<Change> changes) throws SQLException {
        if (!hasGenerated) {
            return;
        }
        List<String[]> rows = changes.stream()
                .flatMap(change -> Stream.of(change.before(), change.after()))
                .filter(row -> Change.holds(row, Change.GENERATED))
                .toList();
        if (rows.isEmpty()) {
            return;
        }
        int[] wanted = holding(rows, Change.GENERATED);
        if (!Arrays.stream(wanted).allMatch(i -> column(i).reproducible())) {
            // It would run the table's owner's code with the rights of our role.
            throw new SQLException("the stream lacks a generated column", SourceDatabase.REPLACED);
        }
        int[] inputs = all().filter(i -> isInputOf(wanted, column(i))).toArray();
        String expressions = Arrays.stream(wanted)
                .mapToObj(i -> "(" + column(i).expression() + ")::" + column(i).sqlType())
                .collect(Collectors.joining(", "));
        CopyTextReader found =
                connection.copy("SELECT v.ctid, " + expressions + " FROM (" + values(rows, inputs) + ") v");
        for (String[] result = found.next(); result != null; result = found.next()) {
            fill(rows.get(Integer.parseInt(result[0])), Change.GENERATED, wanted, result);
        }
    }

    /** Those of the rows that pass the table's row filter. */
    public Set<String[]> passing(List<String[]> rows) throws SQLException {
        Set<String[]> passing = new HashSet<>();
        if (schema.parts().isEmpty()) {
            return passing;
        }
        String given = asTheyAreStored(rows, schema.filterIndexes());
        connection.begin("SET LOCAL lock_timeout = '250ms'; SET LOCAL search_path = " + schema.searchPath());
        CopyTextReader found = connection.copy("SELECT ctid FROM (" + given + ") v WHERE ctid IS NOT NULL AND "
                + schema.rowFilter().sql());
        for (String[] result = found.next(); result != null; result = found.next()) {
            passing.add(rows.get(Integer.parseInt(result[0])));
        }
        connection.end();
        return passing;
    }

    /** By its name, which may be part of another's. So one of a user's type, which is no input, must be left out. */
    private boolean isInputOf(int[] generated, TableSchema.Column input) {
        String name = input.name().replace("\"", "\"\"");
        return !input.generated()
                && input.typeOid() < FIRST_USER_OID
                && Arrays.stream(generated).anyMatch(i -> column(i).expression().contains(name));
    }

    private int[] holding(List<String[]> rows, String standIn) {
        return all().filter(i -> rows.stream().anyMatch(row -> standIn.equals(row[i])))
                .toArray();
    }

    private static void fill(String[] row, String standIn, int[] wanted, String[] result) {
        for (int i = 0; i < wanted.length; i++) {
            if (standIn.equals(row[wanted[i]])) {
                row[wanted[i]] = result[i + 1];
            }
        }
    }

    /**
     * Some columns of the rows as a SELECT. A row's number is `ctid`, a name that no column can have.
     * A first row of NULLs gives the texts their columns' base types: a cast, or a domain's check, may be anyone's code.
     */
    private String asTheyAreStored(List<String[]> rows, int[] key) throws SQLException {
        String from = " FROM ONLY " + schema.parts().get(0).sqlName() + " WHERE false)";
        String types = Arrays.stream(key)
                .mapToObj(i -> "(SELECT " + column(i).quoted() + from)
                .collect(Collectors.joining(", "));
        return "SELECT * FROM (VALUES (NULL, " + types + "), " + tuples(rows, key) + ") given (ctid, " + names("", key)
                + ")";
    }

    private String tuples(List<String[]> rows, int[] indexes) throws SQLException {
        List<String> tuples = new ArrayList<>();
        for (String[] row : rows) {
            StringBuilder tuple = new StringBuilder("(").append(tuples.size());
            for (int i : indexes) {
                if (Change.UNCONVERTIBLE.equals(row[i])) {
                    throw TableFault.unconvertible(column(i).name());
                }
                tuple.append(", ").append(row[i] == null ? "NULL" : connection.literal(row[i]));
            }
            tuples.add(tuple.append(")").toString());
        }
        return String.join(", ", tuples);
    }

    /** Some columns of the rows as a SELECT, numbered likewise. Their types must be Postgres's own. */
    private String values(List<String[]> rows, int[] indexes) throws SQLException {
        StringBuilder select = new StringBuilder("SELECT column1 AS ctid");
        for (int i = 0; i < indexes.length; i++) {
            TableSchema.Column column = column(indexes[i]);
            select.append(", column")
                    .append(i + 2)
                    .append("::")
                    .append(column.sqlType())
                    .append(column.collation() == null ? "" : " COLLATE " + column.collation())
                    .append(" AS ")
                    .append(column.quoted());
        }
        return select + " FROM (VALUES " + tuples(rows, indexes) + ") given";
    }

    private String names(String prefix, int[] indexes) {
        return Arrays.stream(indexes).mapToObj(i -> prefix + column(i).quoted()).collect(Collectors.joining(", "));
    }

    private IntStream all() {
        return IntStream.range(0, schema.columns().size());
    }

    private TableSchema.Column column(int index) {
        return schema.columns().get(index);
    }
}
