# Sources are added to muster_agent_core.
