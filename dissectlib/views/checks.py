"""Checks of what a notebook's reader has typed: its parameters, and the answers to its exercises."""

import ast
import itertools
import math
from numbers import Real
from typing import Any

import numpy as np

from dissectlib.errors import InputError, nearest


def check_parameters() -> None:
    """Refuse a parameter that papermill has set, but that the notebook does not have. Papermill itself only warns."""
    from IPython.core.getipython import get_ipython

    cells = shell.user_ns["In"] if (shell := get_ipython()) else []
    # Papermill puts its values into a cell of their own, right after the one that declares them.
    for declaring, setting in itertools.pairwise(cells):
        if setting.startswith("# Parameters\n"):
            declared = _assigned(declaring)
            if unknown := sorted(_assigned(setting) - declared):
                close = nearest(unknown[0], declared)
                raise InputError(f"{unknown[0]!r} is no parameter of this notebook. The nearest are: {close}.")
            return


def _assigned(source: str) -> set[str]:
    return {x.id for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}


def check_answer(answer: Any, right: Any, *, hint: str, why: str = "", within: float = 0) -> None:
    """Tell a student whether an answer is right, without giving the right one away.

    Args:
        answer: The student's answer, or `...` while there is none.
        right: The right answer: a number, a truth value or a text, or a set of texts of which any one will do.
        hint: What to say after a wrong answer.
        why: What to say after the right one.
        within: How far a number may be off.

    Example:
        >>> from dissectlib import views
        >>> views.check_answer(25, 0.25, hint="Divide.")
        Not yet. That looks like a percentage: give a share from 0 to 1. Divide.
    """
    if answer is ... or answer is None:
        print("There is no answer yet. Write yours in place of the dots in the cell above, and run both cells.")
    elif fault := _fault(answer, right, within):
        print(f"Not yet. {fault} {hint}")
    else:
        print(f"Right. {why}".strip())


def _fault(answer: Any, right: Any, within: float) -> str:
    if isinstance(right, bool | np.bool_):
        if not isinstance(answer, bool | np.bool_):
            return "The answer must be True or False."
        return "" if answer == right else "It is the other way round."
    if isinstance(right, str | set):
        if not isinstance(answer, str):
            return "The answer must be one text, in quotes."
        accepted = {each.lower() for each in ([right] if isinstance(right, str) else right)}
        return "" if answer.strip().lower() in accepted else f"It is not {answer!r}."
    if not isinstance(answer, Real) or math.isnan(answer):
        return f"The answer must be one number, and yours is a {type(answer).__name__}."
    if math.isclose(answer, right, rel_tol=1e-6, abs_tol=within):
        return ""
    if 0 < right <= 1 and math.isclose(float(answer) / 100, right, rel_tol=1e-6, abs_tol=within):
        return "That looks like a percentage: give a share from 0 to 1."
    return f"Yours is too {'high' if answer > right else 'low'}."
