package cdcctl.connect;

/**
 * The task's name in release 0.1.1. Connect's config topic keeps a task's class, and after an upgrade a worker
 * starts that before the connector has named the present one.
 */
public final class MendingTask extends CaptureTask {}
