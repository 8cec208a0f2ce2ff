package cdcctl.connect.stream;

import cdcctl.connect.model.Change;
import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A table's changes that must wait, in order and on disk, so that the other tables go on. */
public final class Backlog implements AutoCloseable {
    /** A change, with the columns that its values are in; none for a truncate or a repair. */
    public record Entry(ColumnMapping mapping, Change change) {}

    private final List<ColumnMapping> mappings = new ArrayList<>();
    private ObjectOutputStream writer;
    private ObjectInputStream reader;
    private long waiting;

    boolean isEmpty() {
        return waiting == 0;
    }

    List<ColumnMapping> mappings() {
        return mappings;
    }

    void add(Entry entry) {
        try {
            if (writer == null) {
                open();
            }
            if (entry.mapping() != null && !mappings.contains(entry.mapping())) {
                mappings.add(entry.mapping());
            }
            writer.writeInt(mappings.indexOf(entry.mapping()));
            writer.writeObject(entry.change());
            // Without a reset, both streams would remember every object.
            writer.reset();
            waiting++;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private void open() throws IOException {
        Path file = Files.createTempFile("cdcctl-backlog", null);
        writer = new ObjectOutputStream(new BufferedOutputStream(Files.newOutputStream(file)));
        writer.flush();
        reader = new ObjectInputStream(new BufferedInputStream(Files.newInputStream(file)));
        // Unlinked at once, so that not even kill -9 leaves rows on disk.
        Files.delete(file);
    }

    Entry take() {
        try {
            writer.flush();
            int index = reader.readInt();
            Entry entry = new Entry(index < 0 ? null : mappings.get(index), (Change) reader.readObject());
            if (--waiting == 0) {
                close();
            }
            return entry;
        } catch (IOException | ClassNotFoundException e) {
            throw new IllegalStateException("Cannot read back held changes", e);
        }
    }

    @Override
    public void close() {
        try (var ignoredWriter = writer;
                var ignoredReader = reader) {
            writer = null;
            reader = null;
            waiting = 0;
            mappings.clear();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
