package cdcctl.flink.postgres;

/** In 64 bits. An ArithmeticException stands for "out of range". */
public final class Integers {
    private Integers() {}

    public static long add(long left, long right) {
        return Math.addExact(left, right);
    }

    public static long subtract(long left, long right) {
        return Math.subtractExact(left, right);
    }

    public static long multiply(long left, long right) {
        return Math.multiplyExact(left, right);
    }

    public static long divide(long left, long right) {
        if (right == 0) {
            throw SqlError.divisionByZero();
        }
        return right == -1 ? negate(left) : left / right;
    }

    public static long remainder(long left, long right) {
        if (right == 0) {
            throw SqlError.divisionByZero();
        }
        return left % right;
    }

    public static long negate(long value) {
        return Math.negateExact(value);
    }

    public static long abs(long value) {
        return Math.absExact(value);
    }

    public static long and(long left, long right) {
        return left & right;
    }

    public static long or(long left, long right) {
        return left | right;
    }
}
