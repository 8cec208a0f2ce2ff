package cdcctl.flink;

import java.math.BigDecimal;
import java.math.MathContext;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.catalog.DataTypeFactory;
import org.apache.flink.table.functions.AggregateFunction;
import org.apache.flink.table.types.inference.InputTypeStrategies;
import org.apache.flink.table.types.inference.TypeInference;
import org.apache.flink.table.types.inference.TypeStrategies;
import org.apache.flink.table.types.logical.LogicalTypeFamily;

/**
 * The sum, mean or spread of floats, named by the second argument. Flink's own subtract a row that goes, so one huge
 * or infinite value spoils them for good. These keep exact totals, and round only the answer.
 */
public final class FloatTotal extends AggregateFunction<Double, FloatTotal.Totals> {
    private static final long serialVersionUID = 1;

    public static final class Totals {
        public String kind = "";
        public long count;
        public long nans;
        public long highs;
        public long lows;
        public String sum = "0";
        public String squares = "0";
    }

    @Override
    public TypeInference getTypeInference(DataTypeFactory types) {
        // Without a cast, so that cdcctl can ask Flink whether an expression is a float.
        var onlyFloats = InputTypeStrategies.constraint(
                "not a float", given -> given.get(0).getLogicalType().is(LogicalTypeFamily.APPROXIMATE_NUMERIC));
        return TypeInference.newBuilder()
                .inputTypeStrategy(InputTypeStrategies.sequence(onlyFloats, InputTypeStrategies.ANY))
                .accumulatorTypeStrategy(TypeStrategies.explicit(types.createDataType(Totals.class)))
                .outputTypeStrategy(TypeStrategies.explicit(DataTypes.DOUBLE()))
                .build();
    }

    @Override
    public Totals createAccumulator() {
        return new Totals();
    }

    public void accumulate(Totals totals, Number value, String kind) {
        add(totals, value, kind, 1);
    }

    public void retract(Totals totals, Number value, String kind) {
        add(totals, value, kind, -1);
    }

    private static void add(Totals totals, Number value, String kind, int times) {
        if (value == null) {
            return;
        }
        double number = value.doubleValue();
        totals.kind = kind;
        totals.count += times;
        if (Double.isNaN(number)) {
            totals.nans += times;
        } else if (number == Double.POSITIVE_INFINITY) {
            totals.highs += times;
        } else if (number == Double.NEGATIVE_INFINITY) {
            totals.lows += times;
        } else {
            BigDecimal exact = new BigDecimal(number);
            BigDecimal signed = times < 0 ? exact.negate() : exact;
            totals.sum = signed.add(new BigDecimal(totals.sum)).toString();
            if (isSpread(kind)) {
                totals.squares = signed.multiply(exact)
                        .add(new BigDecimal(totals.squares))
                        .toString();
            }
        }
    }

    private static boolean isSpread(String kind) {
        return !kind.equals("SUM") && !kind.equals("AVG");
    }

    @Override
    public Double getValue(Totals totals) {
        boolean spread = isSpread(totals.kind);
        long divisor = spread && !totals.kind.endsWith("_POP") ? totals.count - 1 : totals.count;
        if (divisor <= 0) {
            return null;
        }
        int infinities = Long.signum(totals.highs) + Long.signum(totals.lows);
        if (totals.nans > 0 || infinities > (spread ? 0 : 1)) {
            return Double.NaN;
        }
        if (infinities > 0) {
            return totals.highs > 0 ? Double.POSITIVE_INFINITY : Double.NEGATIVE_INFINITY;
        }
        BigDecimal sum = new BigDecimal(totals.sum);
        if (!spread) {
            return totals.kind.equals("SUM") ? sum.doubleValue() : sum.doubleValue() / totals.count;
        }
        BigDecimal count = BigDecimal.valueOf(totals.count);
        double variance = new BigDecimal(totals.squares)
                .multiply(count)
                .subtract(sum.multiply(sum))
                .divide(count.multiply(BigDecimal.valueOf(divisor)), MathContext.DECIMAL128)
                .doubleValue();
        return totals.kind.startsWith("STDDEV") ? Math.sqrt(variance) : variance;
    }
}
