"""Human evaluation: choosing what raters see, and scoring what they answer."""

from dissectlib.study.design import Study, design
from dissectlib.study.phrases import read_phrases
from dissectlib.study.scoring import Scorecard, score
from dissectlib.study.simulation import simulate_answers

__all__ = ["Scorecard", "Study", "design", "read_phrases", "score", "simulate_answers"]
