"""The HTTPS endpoint that agents dial. It keeps no state of its own, so any replica serves any agent."""
