package cdcctl.connect.stream;

import java.lang.reflect.Field;
import org.apache.kafka.connect.errors.ConnectException;

/** A field that Debezium or its driver gives no access to. The lock pins the versions that have it. */
public record PinnedField<T>(Class<?> declaredIn, String name, Object owner) {
    @SuppressWarnings("unchecked")
    public T get() {
        try {
            return (T) field().get(owner);
        } catch (ReflectiveOperationException e) {
            throw notPinned(e);
        }
    }

    public void set(T value) {
        try {
            field().set(owner, value);
        } catch (ReflectiveOperationException e) {
            throw notPinned(e);
        }
    }

    private Field field() throws NoSuchFieldException {
        Field field = declaredIn.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    private static ConnectException notPinned(ReflectiveOperationException cause) {
        return new ConnectException("This version of Debezium is not the one that cdcctl pins", cause);
    }
}
