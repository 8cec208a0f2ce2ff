package org.apache.beam.sdk.fn.server;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.security.MessageDigest;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.Context;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.Contexts;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.Metadata;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.ServerCall;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.ServerCallHandler;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.ServerInterceptor;
import org.apache.beam.vendor.grpc.v1p60p1.io.grpc.Status;

/**
 * Takes the place of Beam's class of this name, which sees every call of a Python worker, to ask each for a password.
 *
 * <p>Workers get their rows and their state through sockets on loopback, which would answer any user of the machine.
 */
public final class GrpcContextHeaderAccessorProvider {
    private static final Context.Key<String> CALLER = Context.key("worker_id");
    private static final byte[] PASSWORD = password();

    private GrpcContextHeaderAccessorProvider() {}

    public static HeaderAccessor getHeaderAccessor() {
        return CALLER::get;
    }

    public static ServerInterceptor interceptor() {
        return new ServerInterceptor() {
            @Override
            public <Q, A> ServerCall.Listener<Q> interceptCall(
                    ServerCall<Q, A> call, Metadata headers, ServerCallHandler<Q, A> next) {
                String given = header(headers, "cdcctl-password");
                if (given == null || !MessageDigest.isEqual(given.getBytes(UTF_8), PASSWORD)) {
                    call.close(Status.UNAUTHENTICATED, new Metadata());
                    return new ServerCall.Listener<>() {};
                }
                Context context = Context.current().withValue(CALLER, header(headers, "worker_id"));
                return Contexts.interceptCall(context, call, headers, next);
            }
        };
    }

    private static String header(Metadata headers, String name) {
        return headers.get(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER));
    }

    /** cdcctl adds it to this jar for each submission. */
    private static byte[] password() {
        try (InputStream file = GrpcContextHeaderAccessorProvider.class.getResourceAsStream("/cdcctl-password")) {
            return file.readAllBytes();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
