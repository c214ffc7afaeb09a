"""Human evaluation: choosing what raters see, and scoring what they answer."""

from dissectlib.study.answers import simulate_answers
from dissectlib.study.design import Study, design, read_phrases
from dissectlib.study.scoring import Scorecard, score

__all__ = ["Scorecard", "Study", "design", "read_phrases", "score", "simulate_answers"]
