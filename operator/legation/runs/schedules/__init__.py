"""AgentRunSchedules: which occurrence gets a run, and making it."""
