"""Status, metrics, alerts and `doctor`."""
