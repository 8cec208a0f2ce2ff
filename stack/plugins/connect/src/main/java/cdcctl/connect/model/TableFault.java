package cdcctl.connect.model;

/** What one table holds cannot be carried. Its message is shown to users, and so never quotes a value. */
public final class TableFault extends RuntimeException {
    private static final long serialVersionUID = 1;

    private TableFault(String message) {
        super(message);
    }

    public static TableFault tooLarge(int maxChangeBytes) {
        return new TableFault("a row is larger than the limit of " + (maxChangeBytes >> 20) + " MB a change");
    }

    public static TableFault unconvertible(String column) {
        return new TableFault("a value of " + column + " holds bytes that have no equivalent in UTF-8");
    }
}
