package cdcctl.kafka;

import com.yammer.metrics.core.Meter;
import com.yammer.metrics.core.Metric;
import com.yammer.metrics.core.MetricName;
import com.yammer.metrics.core.MetricsRegistryListener;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import javax.management.ObjectName;
import kafka.Kafka;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.server.metrics.KafkaYammerMetrics;

/**
 * Starts Kafka; after a crash, its controller alone first, until that has fenced the dead broker.
 *
 * <p>Otherwise the new broker takes up a half-committed transaction while it still counts as the leader,
 * is then fenced, finds the partitions leaderless, and takes them for deleted. Their commit markers are
 * never written, and every reader of committed records stops there for good.
 */
public final class Broker {
    private static final String FENCED = "kafka.controller:type=KafkaController,name=FencedBrokerCount";
    private static final int TRIES = 400;

    private Broker() {}

    public static void main(String[] arguments) throws Exception {
        Properties config = Utils.loadProps(arguments[0]);
        Path data = Path.of(config.getProperty("log.dirs"));
        if (Files.exists(data.resolve("__transaction_state-0"))
                && !Files.exists(data.resolve(".kafka_cleanshutdown"))) {
            fenceDeadBroker(config);
        }
        stopMovingAverages();
        Kafka.main(arguments);
    }

    /** Each topic has a dozen meters, and each would wake every five seconds. Only their counts are ever read. */
    private static void stopMovingAverages() {
        KafkaYammerMetrics.defaultRegistry().addListener(new MetricsRegistryListener() {
            @Override
            public void onMetricAdded(MetricName name, Metric metric) {
                if (metric instanceof Meter meter) {
                    meter.stop();
                }
            }

            @Override
            public void onMetricRemoved(MetricName name) {}
        });
    }

    private static void fenceDeadBroker(Properties config) throws Exception {
        String listeners = config.getProperty("listeners");
        config.setProperty("process.roles", "controller");
        config.setProperty("listeners", listeners.substring(listeners.indexOf("CONTROLLER://")));
        config.remove("advertised.listeners");
        config.setProperty("broker.session.timeout.ms", "400");
        config.setProperty("broker.heartbeat.interval.ms", "100");
        KafkaRaftServer controller = new KafkaRaftServer(KafkaConfig.fromProps(config, false), Time.SYSTEM);
        controller.startup();
        for (int tries = 0; tries < TRIES && !fenced(); tries++) {
            Thread.sleep(50);
        }
        controller.shutdown();
        controller.awaitShutdown();
    }

    private static boolean fenced() throws Exception {
        var beans = ManagementFactory.getPlatformMBeanServer();
        ObjectName name = new ObjectName(FENCED);
        return beans.isRegistered(name) && ((Number) beans.getAttribute(name, "Value")).intValue() > 0;
    }
}
