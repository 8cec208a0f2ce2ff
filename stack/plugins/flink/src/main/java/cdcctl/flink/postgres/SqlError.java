package cdcctl.flink.postgres;

/** Postgres would raise this for a row, or cdcctl cannot be sure of its answer. The message holds no value. */
public final class SqlError extends RuntimeException {
    private static final long serialVersionUID = 1;

    public SqlError(String message) {
        super(message, null, false, false);
    }

    static SqlError divisionByZero() {
        return new SqlError("division by zero");
    }
}
