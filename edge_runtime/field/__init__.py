"""From sensor readings to plots: frames, poses, regions and accumulation."""
