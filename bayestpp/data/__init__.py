"""Event tables: the container, its readers and the bundled flights."""

from bayestpp.data.events import Events
from bayestpp.data.flights import flight_times, load_flights
from bayestpp.data.grids import Intervals
from bayestpp.data.measurements import (
    fall_starts,
    level_rises,
    rising_spells,
    threshold_crossings,
    threshold_spells,
)
from bayestpp.data.readers import read_events
from bayestpp.data.records import Records
from bayestpp.data.sources.easytpp import read_easytpp
from bayestpp.data.sources.mimic_labs import mimic_lab_records, read_mimic_labs
from bayestpp.data.sources.mimic_sepsis import mimic_sepsis_records, read_mimic_sepsis
from bayestpp.data.sources.oxcgrt import oxcgrt_records, read_oxcgrt
from bayestpp.data.sources.tick_lists import from_tick, to_tick

__all__ = [
    "Events",
    "Intervals",
    "Records",
    "fall_starts",
    "flight_times",
    "from_tick",
    "level_rises",
    "load_flights",
    "mimic_lab_records",
    "mimic_sepsis_records",
    "oxcgrt_records",
    "read_easytpp",
    "read_events",
    "read_mimic_labs",
    "read_mimic_sepsis",
    "read_oxcgrt",
    "rising_spells",
    "threshold_crossings",
    "threshold_spells",
    "to_tick",
]
