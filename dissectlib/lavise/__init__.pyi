from .bias import (
    compare_groups as compare_groups,
    concept_ratios as concept_ratios,
    correlation as correlation,
    read_groups as read_groups,
)
from .explainer import METHODS as METHODS, Explainer as Explainer, attend as attend
from .scoring import recall as recall
from .teaching import train_explainer as train_explainer
from .words import Words as Words, load_words as load_words
