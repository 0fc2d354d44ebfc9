"""Feed-rate advice for a harvester, from the crop ahead of its header."""
