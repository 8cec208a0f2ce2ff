package cdcctl.connect.model;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SnapshotTest {
    @ParameterizedTest(name = "{3}")
    @CsvSource(delimiter = '|', textBlock = """
            100:100:                         | 99         | true  | before xmax, with none running
            100:100:                         | 100        | false | xmax itself
            100:110:100,105                  | 100        | false | xmin, which is running
            100:110:100,105                  | 105        | false | running
            100:110:100,105                  | 104        | true  | committed between two that run
            100:110:100,105                  | 111        | false | begun later
            2147483640:2147483650:2147483649 | 2147483647 | true  | below the sign bit, with xmax above it
            2147483640:2147483650:2147483649 | 2147483649 | false | running, above the sign bit
            2147483640:2147483640:           | 2147483650 | false | above the sign bit, with xmax below it
            4294967290:4294967306:4294967301 | 4294967295 | true  | before the numbers wrapped round
            4294967290:4294967306:4294967301 | 4          | true  | committed after they wrapped
            4294967290:4294967306:4294967301 | 5          | false | running after they wrapped
            4294967290:4294967290:           | 4          | false | begun after they wrapped, with xmax before
            """)
    void seesOnlyWhatHadCommitted(String snapshot, long xid, boolean seen, String name) {
        assertEquals(seen, Snapshot.parse(snapshot).sees(xid));
    }
}
