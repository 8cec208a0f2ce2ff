package cdcctl.flink.query;

import cdcctl.flink.postgres.Interval;
import cdcctl.flink.postgres.Numeric;
import java.math.BigDecimal;
import java.util.Map;

/** An aggregate that exact sums can keep, so that a value which goes leaves no trace. They are stored in a group. */
record Totals(String function, String type, Map<String, String> group, String prefix) {
    private BigDecimal sum(String name) {
        return new BigDecimal(group.getOrDefault(prefix + name, "0"));
    }

    private boolean has(String name) {
        return group.containsKey(prefix + name);
    }

    private void add(String name, BigDecimal value, long times) {
        BigDecimal sum = sum(name).add(value.multiply(BigDecimal.valueOf(times)));
        group.compute(prefix + name, (key, former) -> sum.signum() == 0 ? null : sum.toString());
    }

    void add(String value, long times) {
        add("count", BigDecimal.ONE, times);
        if (function.equals("count")) {
            return;
        }
        if (type.equals("interval")) {
            Interval interval = Interval.parse(value);
            add("months", BigDecimal.valueOf(interval.months()), times);
            add("days", BigDecimal.valueOf(interval.days()), times);
            add("micros", BigDecimal.valueOf(interval.micros()), times);
        } else if (type.equals("bool") || !Numeric.parse(value).isFinite()) {
            add(value, BigDecimal.ONE, times);
        } else {
            BigDecimal number = new BigDecimal(value);
            add("sum", number, times);
            // The result has the largest scale among the values that are there.
            add("scale " + number.scale(), BigDecimal.ONE, times);
            if (isSpread()) {
                add("squares", number.multiply(number), times);
            }
        }
    }

    private boolean isSpread() {
        return function.startsWith("var") || function.startsWith("stddev");
    }

    String result() {
        long count = sum("count").longValueExact();
        if (function.equals("count") || count == 0) {
            return function.equals("count") ? Long.toString(count) : null;
        } else if (type.equals("bool")) {
            return (function.equals("bool_or") ? has("t") : !has("f")) ? "t" : "f";
        } else if (type.equals("interval")) {
            Interval sum = Interval.of(
                    sum("months").longValueExact(),
                    sum("days").longValueExact(),
                    sum("micros").longValueExact());
            return (function.equals("avg") ? sum.divide(count) : sum).toString();
        }
        Numeric result =
                isSpread() ? spread(count) : function.equals("avg") ? total().divide(Numeric.of(count)) : total();
        return result == null ? null : result.toString();
    }

    private int scale() {
        return group.keySet().stream()
                .filter(name -> name.startsWith(prefix + "scale "))
                .mapToInt(name -> Integer.parseInt(name.substring(name.lastIndexOf(' ') + 1)))
                .max()
                .orElse(0);
    }

    private Numeric total() {
        Numeric total = Numeric.of(sum("sum").setScale(scale()));
        for (String special : new String[] {"NaN", "Infinity", "-Infinity"}) {
            total = has(special) ? total.add(Numeric.parse(special)) : total;
        }
        return total;
    }

    private Numeric spread(long count) {
        long divisor = function.endsWith("_pop") ? count : count - 1;
        Numeric total = total();
        if (divisor == 0 || !total.isFinite()) {
            return divisor == 0 ? null : Numeric.NAN;
        }
        Numeric squares = Numeric.of(sum("squares").setScale(2 * scale()));
        Numeric numerator = squares.multiply(Numeric.of(count)).subtract(total.multiply(total));
        if (numerator.value().signum() <= 0) {
            return Numeric.of(0);
        }
        Numeric variance = numerator.divide(Numeric.of(count).multiply(Numeric.of(divisor)));
        return function.startsWith("var")
                ? variance
                : variance.sqrtTo(variance.value().scale());
    }
}
