"""The loader, and all that its warehouses share. Each adds a Store."""
