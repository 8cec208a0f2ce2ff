package cdcctl.connect;

/** What one table holds cannot be carried. Its message is shown to users, and so never quotes a value. */
final class TableFault extends RuntimeException {
    private static final long serialVersionUID = 1;

    private TableFault(String message) {
        super(message);
    }

    static TableFault tooLarge(int maxChangeBytes) {
        return new TableFault("a row is larger than the limit of " + (maxChangeBytes >> 20) + " MB a change");
    }

    static TableFault unconvertible(String column) {
        return new TableFault("a value of " + column + " holds bytes that have no equivalent in UTF-8");
    }
}
