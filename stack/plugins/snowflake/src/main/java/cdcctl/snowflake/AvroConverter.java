package cdcctl.snowflake;

import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Map;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.connect.data.SchemaAndValue;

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

    /** An update of a row that was gone before it could be made whole is in a header. The views can complete it. */
    @Override
    public SchemaAndValue toConnectData(String topic, Headers headers, byte[] value) {
        Header partial = value == null && headers != null ? headers.lastHeader("cdcctl.change") : null;
        if (partial == null) {
            return super.toConnectData(topic, headers, value);
        }
        String text = new String(partial.value(), StandardCharsets.US_ASCII);
        return super.toConnectData(topic, headers, Base64.getDecoder().decode(text.replaceFirst("^avro:", "")));
    }
}
