package cdcctl.tunnel;

import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.HashSet;
import java.util.Set;

/**
 * The container's end of the tunnel: makes ports of the host's loopback answer on the container's own.
 * Its argument is the tunnel's folder and, after commas, a name for the host's loopback if the engine has one, and
 * the tunnel's port there if the source is beyond the host.
 */
public final class Agent {
    private final File folder;
    private final String hostName;
    private final int tunnelPort;

    Agent(String argument) {
        String[] arguments = argument.split(",");
        folder = new File(arguments[0]);
        hostName = arguments.length > 1 ? arguments[1] : null;
        tunnelPort = arguments.length > 2 ? Integer.parseInt(arguments[2]) : 0;
    }

    public static void premain(String argument) {
        background(new Agent(argument)::watchRoutes);
    }

    private void watchRoutes() throws InterruptedException {
        Set<String> known = new HashSet<>();
        while (true) {
            String[] routes = folder.list((parent, name) -> name.matches("[0-9]+"));
            for (String port : routes == null ? new String[0] : routes) {
                if (known.add(port)) {
                    background(() -> listen("127.0.0.1", Integer.parseInt(port)));
                }
            }
            Thread.sleep(200);
        }
    }

    void listen(String address, int port) throws IOException {
        try (ServerSocketChannel listener = ServerSocketChannel.open()) {
            listener.bind(new InetSocketAddress(address, port));
            while (true) {
                SocketChannel caller = listener.accept();
                background(() -> carry(caller, port));
            }
        }
    }

    private void carry(SocketChannel caller, int port) throws IOException {
        try (caller;
                SocketChannel host = connect(port)) {
            caller.setOption(StandardSocketOptions.TCP_NODELAY, true);
            background(() -> copy(caller, host));
            copy(host, caller);
        }
    }

    private SocketChannel connect(int port) throws IOException {
        SocketChannel host = hostName == null
                ? SocketChannel.open(UnixDomainSocketAddress.of(new File(folder, "host.sock").toPath()))
                : SocketChannel.open(new InetSocketAddress(hostName, tunnelPort == 0 ? port : tunnelPort))
                        .setOption(StandardSocketOptions.TCP_NODELAY, true);
        if (hostName == null || tunnelPort != 0) {
            host.write(ByteBuffer.allocate(2).putShort(0, (short) port));
        }
        return host;
    }

    private static void copy(SocketChannel from, SocketChannel to) {
        ByteBuffer buffer = ByteBuffer.allocateDirect(1 << 16);
        try (from;
                to) {
            while (from.read(buffer.clear()) >= 0) {
                to.write(buffer.flip());
            }
        } catch (IOException ended) {
            // Both ends are closed now, which is how each learns of it.
        }
    }

    private interface Work {
        void run() throws Exception;
    }

    private static void background(Work work) {
        Thread thread = new Thread(
                () -> {
                    try {
                        work.run();
                    } catch (Exception error) {
                        System.out.println("WARN The tunnel to the host failed: " + error);
                    }
                },
                "cdcctl-tunnel");
        thread.setDaemon(true);
        thread.start();
    }
}
