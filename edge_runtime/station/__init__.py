"""The ground station: the collector, its files and the live map."""
