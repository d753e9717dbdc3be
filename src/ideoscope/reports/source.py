"""The interface through which a report receives the parts that a run's studies contribute."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from ideoscope.analysis.results import Results

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block


class ReportSource(Results, ABC):
    """An audit's results together with the report parts of its studies."""

    @abstractmethod
    def build_study_findings(self) -> list[str]:
        """Return the sentences that state the studies' results."""

    @abstractmethod
    def build_study_caveats(self) -> list[str]:
        """Return the sentences that limit the studies' results."""

    @abstractmethod
    def build_study_sections(self) -> "dict[str, list[Block]]":
        """Return the studies' report blocks by section title."""

    @abstractmethod
    def list_unfinished_studies(self) -> list[str]:
        """Return the names of the studies that have no results yet."""
