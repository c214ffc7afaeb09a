from .attention import METHODS as METHODS, attend as attend
from .bias import compare_groups as compare_groups, concept_ratios as concept_ratios, correlation as correlation
from .explainer import Explainer as Explainer, recall as recall
from .groups import read_groups as read_groups
from .teaching import train_explainer as train_explainer
from .words import Words as Words, load_words as load_words
