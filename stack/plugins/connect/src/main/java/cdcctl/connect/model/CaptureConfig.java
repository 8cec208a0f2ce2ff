package cdcctl.connect.model;

import io.debezium.config.Configuration;

/** The connector's `cdcctl.*` keys, and those of Debezium's that the plugin reads too. */
public record CaptureConfig(
        String epoch,
        String secret,
        String hashKey,
        String barrierTopic,
        String heartbeatTopic,
        String commitTopic,
        int maxChangeBytes,
        int copyRowsPerSecond,
        boolean truncateEvents,
        String sessionSettings,
        String serverName,
        String database,
        String slot,
        String publication,
        // The system identifier and the timeline of the one primary that may be read, with a slash between.
        String identity,
        String standbyHost,
        String standbyPort) {

    public static CaptureConfig of(Configuration config) {
        return new CaptureConfig(
                config.getString("cdcctl.epoch"),
                config.getString("cdcctl.signing.password"),
                config.getString("cdcctl.hashing.password"),
                config.getString("cdcctl.barrier.topic"),
                config.getString("cdcctl.heartbeat.topic"),
                // An earlier release's config lacks it, and may run for a moment before the keeper replaces it.
                config.getString("cdcctl.commit.topic", config.getString("cdcctl.heartbeat.topic")),
                config.getInteger("cdcctl.max.change.bytes"),
                config.getInteger("cdcctl.copy.rows.per.second"),
                config.getBoolean("cdcctl.truncate.events", true),
                config.getString("cdcctl.session.settings"),
                config.getString("topic.prefix"),
                config.getString("database.dbname"),
                config.getString("slot.name"),
                config.getString("publication.name"),
                config.getString("cdcctl.source.identity"),
                config.getString("cdcctl.standby.hostname"),
                config.getString("cdcctl.standby.port"));
    }
}
