package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import cdcctl.connect.model.TableSchema;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;

/** Turns a table's changes into the changes of the rows that pass its filter. Postgres says which those are. */
public final class RowFilter {
    /** Returns those of the rows that pass. */
    public interface Judge {
        Set<String[]> passing(List<String[]> rows) throws SQLException;
    }

    private final TableSchema schema;
    private final int[] inputs;
    private final Judge judge;

    public RowFilter(TableSchema schema, Judge judge) {
        this.schema = schema;
        this.inputs = schema.filterIndexes();
        this.judge = judge;
    }

    /** `entries` has each change's entry, at the same place. */
    List<Change> apply(List<Change> changes, List<Backlog.Entry> entries) throws SQLException {
        if (schema.rowFilter() == null) {
            return changes;
        }
        List<String[]> formerRows = new ArrayList<>();
        List<String[]> asked = new ArrayList<>();
        for (int i = 0; i < changes.size(); i++) {
            Change change = changes.get(i);
            ColumnMapping mapping = entries.get(i).mapping();
            boolean isKnown = mapping != null && change.op() != 'c' && mapping.identityHas(inputs);
            String[] former = !isKnown ? null : change.before() != null ? change.before() : change.after();
            formerRows.add(canJudge(former) ? former : null);
            for (String[] row : new String[][] {former, change.after()}) {
                if (canJudge(row)) {
                    asked.add(row);
                }
            }
        }
        Set<String[]> passing = asked.isEmpty() ? Set.of() : judge.passing(asked);
        List<Change> kept = new ArrayList<>();
        for (int i = 0; i < changes.size(); i++) {
            String[] former = formerRows.get(i);
            Change given = former == null ? withOnlyKeyBefore(changes.get(i)) : changes.get(i);
            Change change = filtered(given, former == null || passing.contains(former), passing);
            if (change != null) {
                kept.add(change);
            }
        }
        return kept;
    }

    private boolean canJudge(String[] row) {
        return row != null && Arrays.stream(inputs).noneMatch(i -> Change.UNKNOWN.equals(row[i]));
    }

    /** The former row may be one that fails the filter. */
    private Change withOnlyKeyBefore(Change change) {
        String[] before = change.before() == null ? null : keyOf(change.before());
        return new Change(change.op(), before, change.after(), change.origin(), change.unchanged());
    }

    /** Null for a change that readers have no use for. */
    private Change filtered(Change change, boolean mayHavePassed, Set<String[]> passing) {
        String[] after = change.after();
        boolean passes = after != null && passing.contains(after);
        return switch (change.op()) {
            case 'c' -> passes ? change : null;
            case 'd' -> mayHavePassed ? change : null;
            case 'r' -> passes ? change : new Change('r', change.before(), gone(), change.origin());
            case 'u' -> {
                if (passes) {
                    yield mayHavePassed ? change : new Change('c', null, after, change.origin(), change.unchanged());
                }
                String[] before = change.before() != null ? change.before() : keyOf(after);
                yield mayHavePassed ? new Change('d', before, null, change.origin(), change.unchanged()) : null;
            }
            default -> change;
        };
    }

    /** As a row that was looked up and not found. */
    private String[] gone() {
        String[] row = new String[schema.columns().size()];
        Arrays.fill(row, Change.UNKNOWN);
        return row;
    }

    private String[] keyOf(String[] row) {
        String[] key = new String[row.length];
        Arrays.stream(schema.keyIndexes()).forEach(i -> key[i] = row[i]);
        return key;
    }
}
