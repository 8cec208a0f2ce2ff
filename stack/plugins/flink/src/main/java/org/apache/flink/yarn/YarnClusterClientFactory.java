package org.apache.flink.yarn;

import org.apache.flink.client.deployment.StandaloneClientFactory;
import org.apache.flink.configuration.Configuration;

/**
 * Hides Flink's class of this name, which cannot be loaded without Hadoop. Flink expects to pass over
 * it, but since Java 24 the ServiceLoader fails in a way that Flink does not catch, and the SQL gateway dies.
 */
public final class YarnClusterClientFactory extends StandaloneClientFactory {
    @Override
    public boolean isCompatibleWith(Configuration configuration) {
        return false;
    }
}
