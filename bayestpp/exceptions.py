"""The package's warnings, in classes that users can filter one by one."""


class BayestppWarning(UserWarning):
    """Base of every warning that bayestpp gives."""


class DataWarning(BayestppWarning):
    """Something about the events is likely to bias a fit."""


class ConvergenceWarning(BayestppWarning):
    """An engine stopped before its result could be trusted."""


class InterruptWarning(ConvergenceWarning):
    """Ctrl-C stopped an engine, and the fit holds what it had by then."""


class LagRangeWarning(BayestppWarning):
    """The data point to a lag beyond ``max_lag``."""


class StorageWarning(BayestppWarning):
    """A saved fit lacks something that only code could express."""


class ExplosionWarning(BayestppWarning):
    """Some simulated futures ran away, and were cut off."""
