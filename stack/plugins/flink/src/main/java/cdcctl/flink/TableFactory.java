package cdcctl.flink;

import java.util.Properties;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.types.logical.RowType;

/** `'connector' = 'cdcctl'`: a captured table's topic, read as the table itself. */
public final class TableFactory implements DynamicTableSourceFactory {
    private static final String KAFKA_PREFIX = "properties.";
    private static final ConfigOption<String> TOPIC =
            ConfigOptions.key("topic").stringType().noDefaultValue();
    /** JSON: for each declared column, its number in the source and its value in rows that are older than it. */
    private static final ConfigOption<String> COLUMNS =
            ConfigOptions.key("columns").stringType().noDefaultValue();
    /** Earlier copies of the table are passed over. */
    private static final ConfigOption<Integer> GENERATION =
            ConfigOptions.key("generation").intType().noDefaultValue();

    /** Checks the options, and returns those that are for Kafka's client. */
    public static Properties kafka(DynamicTableSourceFactory factory, Context context) {
        FactoryUtil.createTableFactoryHelper(factory, context).validateExcept(KAFKA_PREFIX);
        Properties kafka = new Properties();
        context.getCatalogTable().getOptions().forEach((key, value) -> {
            if (key.startsWith(KAFKA_PREFIX)) {
                kafka.setProperty(key.substring(KAFKA_PREFIX.length()), value);
            }
        });
        return kafka;
    }

    @Override
    public DynamicTableSource createDynamicTableSource(Context context) {
        FactoryUtil.TableFactoryHelper helper = FactoryUtil.createTableFactoryHelper(this, context);
        return new TableSource(
                helper.getOptions().get(TOPIC),
                kafka(this, context),
                helper.getOptions().get(COLUMNS),
                helper.getOptions().get(GENERATION),
                (RowType) context.getPhysicalRowDataType().getLogicalType());
    }

    @Override
    public String factoryIdentifier() {
        return "cdcctl";
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Set.of(TOPIC, COLUMNS, GENERATION);
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Set.of();
    }
}
