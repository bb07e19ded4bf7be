# Sources are added to muster-coordinator.
