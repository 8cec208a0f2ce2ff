package cdcctl.connect.output;

import static org.junit.jupiter.api.Assertions.assertEquals;

import cdcctl.connect.model.Json;
import cdcctl.connect.output.CommitLog.Standing;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class CommitLogTest {
    private static final Standing COPYING = new Standing("copying", 2, null);

    private final CommitLog log = new CommitLog();

    private void assertTaken(String... records) {
        assertEquals(parsed(List.of(records)), parsed(log.take()));
    }

    private static List<JsonNode> parsed(List<String> records) {
        return records.stream()
                .map(record -> Json.read(record.replace('\'', '"'), JsonNode.class))
                .toList();
    }

    @Test
    void theFirstRecordListsAllTablesAndLaterOnesThoseThatMoved() {
        log.mark(Map.of("a", new Standing("live", 1, 5L), "b", COPYING));
        log.committed(70, 1000);
        log.mark(Map.of("a", new Standing("live", 1, 6L), "b", COPYING));
        log.mark(Map.of("a", new Standing("live", 1, 6L), "b", COPYING));
        assertTaken("""
                {'transactions': [], 'complete': true, 'tables': {
                  'a': {'state': 'live', 'generation': 1, 'serial': 5}, 'b': {'state': 'copying', 'generation': 2}}}""", """
                {'transactions': [[70, 1000]], 'complete': false, 'tables': {
                  'a': {'state': 'live', 'generation': 1, 'serial': 6}}}""");
    }

    @Test
    void aPollThatEndsAmidATransactionKeepsOnlyTheTimesOfThoseBefore() {
        log.committed(70, 1000);
        assertTaken("{'transactions': [[70, 1000]]}");
        assertTaken();
    }
}
