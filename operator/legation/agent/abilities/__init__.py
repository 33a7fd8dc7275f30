"""What a cluster's agent does on its cluster for the hub, if its chart values allow it: inspections and changes."""
