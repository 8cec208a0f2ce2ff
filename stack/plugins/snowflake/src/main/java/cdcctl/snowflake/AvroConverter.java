package cdcctl.snowflake;

import java.util.Map;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.common.config.ConfigDef;

/**
 * Confluent's converter, which resolves its own `config.providers` as Kafka's clients do.
 *
 * <p>The registry's login can so stay out of the config that Connect hands to Snowflake's connector.
 */
public final class AvroConverter extends io.confluent.connect.avro.AvroConverter {
    @Override
    public void configure(Map<String, ?> configs, boolean isKey) {
        super.configure(new AbstractConfig(new ConfigDef(), configs, false).originals(), isKey);
    }
}
