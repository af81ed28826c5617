# The public names. Type checkers read this file, and so does `__init__.py`.

from .data import Events as Events
from .data import flight_times as flight_times
from .data import load_flights as load_flights
from .data import read_events as read_events
from .data.measurements import fall_starts as fall_starts
from .data.measurements import level_rises as level_rises
from .data.measurements import rising_spells as rising_spells
from .data.measurements import threshold_crossings as threshold_crossings
from .data.measurements import threshold_spells as threshold_spells
from .data.records import Records as Records
from .data.sources.easytpp import read_easytpp as read_easytpp
from .data.sources.mimic_labs import mimic_lab_records as mimic_lab_records
from .data.sources.mimic_labs import read_mimic_labs as read_mimic_labs
from .data.sources.mimic_sepsis import mimic_sepsis_records as mimic_sepsis_records
from .data.sources.mimic_sepsis import read_mimic_sepsis as read_mimic_sepsis
from .data.sources.oxcgrt import oxcgrt_records as oxcgrt_records
from .data.sources.oxcgrt import read_oxcgrt as read_oxcgrt
from .data.sources.tick_lists import from_tick as from_tick
from .data.sources.tick_lists import to_tick as to_tick
from .exceptions import BayestppWarning as BayestppWarning
from .exceptions import ConvergenceWarning as ConvergenceWarning
from .exceptions import DataWarning as DataWarning
from .exceptions import ExplosionWarning as ExplosionWarning
from .exceptions import InterruptWarning as InterruptWarning
from .exceptions import LagRangeWarning as LagRangeWarning
from .exceptions import StorageWarning as StorageWarning
from .inference.kernel import HawkesKernel as HawkesKernel
from .inference.variational.elbo import ProfileELBO as ProfileELBO
from .inference.variational.guide import HawkesGuide as HawkesGuide
from .models.delayed_hawkes import DelayedHawkes as DelayedHawkes
from .models.mocha.mocha import Mocha as Mocha
from .models.process import HawkesProcess as HawkesProcess
from .results.fit import Fit as Fit
from .results.hawkes_fit import HawkesFit as HawkesFit
from .results.loading import load as load
from .results.mocha_fit import MochaFit as MochaFit

__version__ = ...
