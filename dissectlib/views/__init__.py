"""Everything that draws: charts, galleries, widgets and pages."""

from dissectlib.views.charts import category_color, plot_concepts, plot_counts, plot_ratios
from dissectlib.views.checks import check_answer, check_parameters
from dissectlib.views.decisions import plot_ablation, show_changes, show_decision
from dissectlib.views.galleries import show_grids, show_method, show_samples, show_units
from dissectlib.views.heat import phrase_finder, show_heat_maps
from dissectlib.views.outputs import Outputs
from dissectlib.views.rating import export_study, rating_form
from dissectlib.views.report import write_report
from dissectlib.views.upload import photograph_explorer
from dissectlib.views.widgets import (
    concept_browser,
    detector_finder,
    group_browser,
    overlap_explorer,
    rotation_explorer,
    threshold_explorer,
    unit_browser,
    word_finder,
)

__all__ = [
    "Outputs",
    "category_color",
    "check_answer",
    "check_parameters",
    "concept_browser",
    "detector_finder",
    "export_study",
    "group_browser",
    "overlap_explorer",
    "photograph_explorer",
    "phrase_finder",
    "plot_ablation",
    "plot_concepts",
    "plot_counts",
    "plot_ratios",
    "rating_form",
    "rotation_explorer",
    "show_changes",
    "show_decision",
    "show_grids",
    "show_heat_maps",
    "show_method",
    "show_samples",
    "show_units",
    "threshold_explorer",
    "unit_browser",
    "word_finder",
    "write_report",
]
