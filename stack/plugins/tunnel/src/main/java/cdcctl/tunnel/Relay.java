package cdcctl.tunnel;

import java.io.IOException;

/** Makes one port of the host's loopback answer to other containers. Its arguments are that port and the Agent's. */
public final class Relay {
    private Relay() {}

    public static void main(String[] arguments) throws IOException {
        new Agent(arguments[1]).listen("0.0.0.0", Integer.parseInt(arguments[0]));
    }
}
