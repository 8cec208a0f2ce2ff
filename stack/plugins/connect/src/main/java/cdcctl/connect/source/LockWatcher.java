package cdcctl.connect.source;

import java.sql.SQLException;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Ends a read of ours that someone waits for: behind a waiting ALTER TABLE, the application's own queries
 * queue up. It has its own thread, since the task's may be waiting for Kafka.
 */
final class LockWatcher implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(LockWatcher.class);
    private static final long EVERY_MILLIS = 200;
    private static final String WAITER =
            "SELECT pid FROM pg_locks WHERE CASE WHEN NOT granted THEN ?::int = ANY (pg_blocking_pids(pid)) END";

    private final ScheduledThreadPoolExecutor thread = new ScheduledThreadPoolExecutor(1);
    private final SourceConnection observer;

    LockWatcher(SourceConnection observer) {
        this.observer = observer;
        thread.setRemoveOnCancelPolicy(true);
    }

    /** Watches the backend until the result is cancelled. */
    Future<?> watch(String pid, Runnable beforeEnding) {
        return thread.scheduleWithFixedDelay(
                () -> look(pid, beforeEnding), EVERY_MILLIS, EVERY_MILLIS, TimeUnit.MILLISECONDS);
    }

    private void look(String pid, Runnable beforeEnding) {
        try {
            String waiter = observer.value(WAITER, pid);
            if (waiter != null) {
                LOG.info("Giving way to the source's process {}", waiter);
                beforeEnding.run();
                observer.value("SELECT pg_terminate_backend(?::int)", pid);
            }
        } catch (SQLException e) {
            LOG.warn("Cannot tell whether a copy blocks anyone: {}", e.getMessage());
            observer.close();
        }
    }

    @Override
    public void close() {
        if (!thread.isShutdown()) {
            thread.execute(observer::close);
            thread.shutdown();
        }
    }
}
