package cdcctl.flink.query;

import cdcctl.flink.TableFactory;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.source.DataStreamScanProvider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.types.logical.RowType;

/**
 * `'connector' = 'cdcctl-query'`: runs the plan of a query in Postgres's SQL. Its rows are Kafka messages: whether one
 * tells of a failure, its key, and its value.
 */
public final class QueryFactory implements DynamicTableSourceFactory {
    private static final ConfigOption<String> PLAN =
            ConfigOptions.key("plan").stringType().noDefaultValue();

    @Override
    public DynamicTableSource createDynamicTableSource(Context context) {
        Properties kafka = TableFactory.kafka(this, context);
        String plan = context.getCatalogTable().getOptions().get(PLAN.key());
        return new Source(
                plan, kafka, (RowType) context.getPhysicalRowDataType().getLogicalType());
    }

    @Override
    public String factoryIdentifier() {
        return "cdcctl-query";
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Set.of(PLAN);
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Set.of();
    }

    private record Source(String plan, Properties kafka, RowType type)
            implements ScanTableSource, DataStreamScanProvider {
        @Override
        public DataStream<RowData> produceDataStream(ProviderContext ids, StreamExecutionEnvironment environment) {
            try {
                return Dataflow.of(plan, environment, kafka, type);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }

        @Override
        public boolean isBounded() {
            return false;
        }

        @Override
        public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
            return this;
        }

        @Override
        public ChangelogMode getChangelogMode() {
            return ChangelogMode.insertOnly();
        }

        @Override
        public DynamicTableSource copy() {
            return this;
        }

        @Override
        public String asSummaryString() {
            return "cdcctl-query";
        }
    }
}
