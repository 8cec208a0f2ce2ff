package cdcctl.connect;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The plugins are tested against the libraries that they run with. */
class PinnedVersionsTest {
    private static final Path STACK = Path.of(System.getProperty("repository"), "stack");

    @ParameterizedTest
    @CsvSource(textBlock = """
            avro,        org.apache.avro:avro:
            debezium,    io.debezium:debezium-connector-postgres:
            flink,       apache-flink-libraries==
            flink-avro,  org.apache.flink:flink-sql-avro-confluent-registry:
            flink-kafka, org.apache.flink:flink-sql-connector-kafka:
            kafka,       org.apache.kafka:kafka_2.13:
            """)
    void thePomAgreesWithPackagesToml(String name, String coordinate) throws IOException {
        Matcher property = Pattern.compile("<" + name + "\\.version>(.+)</")
                .matcher(Files.readString(STACK.resolve("plugins/pom.xml")));
        assertTrue(property.find());
        String pinned = coordinate + property.group(1);
        String packages = Files.readString(STACK.resolve("packages.toml"));
        assertTrue(packages.contains(pinned + '"') || packages.contains(pinned + ':'), "packages.toml lacks " + pinned);
    }
}
