"""Cases made from a description: any function, on any library's arrays, with or without its gradient."""

from .build import case
from .draw import draw_scenarios
from .scenario import Scenario

__all__ = ["Scenario", "case", "draw_scenarios"]
