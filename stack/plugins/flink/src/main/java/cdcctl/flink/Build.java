package cdcctl.flink;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import org.apache.flink.table.functions.ScalarFunction;

/** Tells cdcctl which build of this jar a cluster has. */
public final class Build extends ScalarFunction {
    private static final long serialVersionUID = 1;

    public String eval() throws IOException {
        try (InputStream id = Build.class.getResourceAsStream("/META-INF/cdcctl-flink.build")) {
            return new String(id.readAllBytes(), StandardCharsets.UTF_8);
        }
    }
}
