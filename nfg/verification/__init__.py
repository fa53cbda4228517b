"""Deciding whether two graphs have the same partition function."""

from nfg.verification.floats import CANCELLATION_TOLERANCE
from nfg.verification.report import Report
from nfg.verification.strategy import verify

__all__ = ["CANCELLATION_TOLERANCE", "Report", "verify"]
