"""Event tables: the container, its readers and the bundled flights."""

from bayestpp.data.events import Events
from bayestpp.data.flights import flight_times, load_flights
from bayestpp.data.grids import Intervals
from bayestpp.data.readers import read_events

__all__ = ["Events", "Intervals", "flight_times", "load_flights", "read_events"]
