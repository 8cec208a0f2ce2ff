package cdcctl.kafka;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.ws.rs.container.ContainerRequestContext;
import jakarta.ws.rs.container.ContainerRequestFilter;
import jakarta.ws.rs.container.PreMatching;
import jakarta.ws.rs.core.HttpHeaders;
import jakarta.ws.rs.core.Response;
import java.security.MessageDigest;
import java.util.Base64;
import java.util.Map;
import org.apache.kafka.connect.rest.ConnectRestExtension;
import org.apache.kafka.connect.rest.ConnectRestExtensionContext;

/** Has Connect's API ask for a password. Kafka's own extension for that leaves the paths between workers open. */
public final class ConnectLogin implements ConnectRestExtension {
    private byte[] expected;

    @Override
    public void configure(Map<String, ?> worker) {
        byte[] userAndPassword = ((String) worker.get("cdcctl.rest.user.info")).getBytes(UTF_8);
        expected = ("Basic " + Base64.getEncoder().encodeToString(userAndPassword)).getBytes(UTF_8);
    }

    @Override
    public void register(ConnectRestExtensionContext context) {
        context.configurable().register(new Filter());
    }

    @PreMatching
    public final class Filter implements ContainerRequestFilter {
        @Override
        public void filter(ContainerRequestContext request) {
            String given = request.getHeaderString(HttpHeaders.AUTHORIZATION);
            // No challenge is sent: a browser would keep the password, and then send it for any site's page.
            if (given == null || !MessageDigest.isEqual(expected, given.getBytes(UTF_8))) {
                request.abortWith(Response.status(Response.Status.UNAUTHORIZED).build());
            }
        }
    }

    @Override
    public String version() {
        return "1";
    }

    @Override
    public void close() {}
}
