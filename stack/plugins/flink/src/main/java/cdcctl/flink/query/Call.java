package cdcctl.flink.query;

import cdcctl.flink.postgres.SqlError;
import cdcctl.flink.postgres.Timestamps;
import cdcctl.flink.postgres.Type;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** A public method of the package `postgres`, as "Class.method". It gives NULL if any argument is NULL. */
final class Call implements Function<String[], Object> {
    private final Method method;
    private final Type type;
    private final boolean isStatic;
    private final List<Function<String[], Object>> arguments = new ArrayList<>();

    Call(String name, Type type, List<Expression> args) {
        this.method = find(name);
        this.type = type;
        this.isStatic = Modifier.isStatic(method.getModifiers());
        for (int i = 0; i < args.size(); i++) {
            int parameter = isStatic ? i : i - 1;
            arguments.add(adapted(args.get(i), parameter < 0 ? Object.class : method.getParameterTypes()[parameter]));
        }
    }

    private static Method find(String name) {
        String[] parts = name.split("\\.");
        try {
            return Arrays.stream(Class.forName(Type.class.getPackageName() + "." + parts[0])
                            .getMethods())
                    .filter(method -> method.getName().equals(parts[1]))
                    .findFirst()
                    .orElseThrow(() -> new NoSuchMethodException(name));
        } catch (ReflectiveOperationException e) {
            throw new IllegalArgumentException("The plan calls the unknown function " + name, e);
        }
    }

    /** Patterns and maps are constants, and are built once. A map is given as its keys and values in turn. */
    private static Function<String[], Object> adapted(Expression argument, Class<?> wanted) {
        if (wanted == ZoneId.class) {
            return row -> argument.value(row) instanceof String name ? Timestamps.zone(name) : null;
        } else if (wanted == Pattern.class) {
            Pattern pattern = Pattern.compile(argument.text(null), Pattern.DOTALL);
            return row -> pattern;
        } else if (wanted == Map.class) {
            List<?> pairs = (List<?>) argument.value(null);
            Map<?, ?> map = IntStream.range(0, pairs.size() / 2)
                    .boxed()
                    .collect(Collectors.toMap(i -> pairs.get(2 * i), i -> pairs.get(2 * i + 1)));
            return row -> map;
        }
        return argument.body();
    }

    @Override
    public Object apply(String[] row) {
        Object[] values = arguments.stream().map(each -> each.apply(row)).toArray();
        if (Arrays.asList(values).contains(null)) {
            return null;
        }
        try {
            return type.fit(
                    isStatic
                            ? method.invoke(null, values)
                            : method.invoke(values[0], Arrays.copyOfRange(values, 1, values.length)));
        } catch (InvocationTargetException e) {
            if (e.getCause() instanceof StackOverflowError) {
                throw new SqlError("a value is too long for its regular expression");
            }
            throw e.getCause() instanceof RuntimeException cause ? cause : new IllegalStateException(e);
        } catch (IllegalAccessException e) {
            throw new IllegalStateException(e);
        }
    }
}
